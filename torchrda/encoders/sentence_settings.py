"""How a sentence model wants to be used, from the files that Sentence Transformers saves with it."""

import re
from pathlib import Path
from typing import NamedTuple

from torchrda.encoders.hub import refusal
from torchrda.encoders.model_files import ModelFiles

PLAIN_LENGTH = 256  # tokens, for a transformer that is no sentence model
POOLINGS = {"mean": "mean", "mean_sqrt_len": "mean", "cls": "cls", "max": "max", "lasttoken": "last"}


class SentenceSettings(NamedTuple):
    """How tokens are pooled, what each text is prefixed with, and the most tokens (None: all that fit)."""

    pooling: str
    prefix: str
    length: int | None
    lower_case: bool


def sentence_settings(files: ModelFiles) -> SentenceSettings:
    """The settings in a model's `files`. A model that needs more than these is refused."""
    name = files.name

    def refuse(need: str) -> ValueError:
        return refusal(name, f"needs {need}, which torchrda does not support")

    modules = {x["type"].rpartition(".")[2]: x["path"] for x in files.read("modules.json")}
    if others := sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise refuse(f"a {others[0]} layer")
    pooling = files.read(f"{modules.get('Pooling', '1_Pooling')}/config.json")
    if "Pooling" in modules and not pooling:
        raise refusal(name, f"lacks its file {modules['Pooling']}/config.json")
    modes = [key for key, used in pooling.items() if key.startswith("pooling_mode_") and used]
    named = pooling.get("pooling_mode") or [re.sub("^pooling_mode_|_tokens?$", "", key) for key in modes]
    if (mode := named if isinstance(named, str) else "+".join(named) or "mean") not in POOLINGS:
        raise refuse(f"the pooling {mode!r}")

    usage = files.read("config_sentence_transformers.json")
    prompts = {key.lower(): prompt for key, prompt in (usage.get("prompts") or {}).items()}
    prefix = prompts.get((usage.get("default_prompt_name") or "classification").lower(), "")
    # E5 states its prefix only in its model card, which asks for "query: " where embeddings are features.
    if not prefix and re.search(r"(^|[-_])e5([-_]|$)", Path(name).name.lower()):
        if re.search("instruct|mistral", name.lower()):
            raise refuse("an instruction for the task")
        prefix = "query: "
    if prefix and not pooling.get("include_prompt", True):
        raise refuse("its prompt left out of the pooling")

    text = files.read("sentence_bert_config.json")
    length = text.get("max_seq_length") or (None if modules else PLAIN_LENGTH)
    return SentenceSettings(POOLINGS[mode], prefix, length, bool(text.get("do_lower_case")))
