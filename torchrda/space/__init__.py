"""How rows are compared: their scaling, their principal components and, for a table, a kernel."""

from torchrda.space.space import Space as Space
