"""How rows are compared: their scaling, their principal components and, for a table, a kernel and trees."""

from torchrda.space.space import Space as Space
