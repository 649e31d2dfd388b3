"""Uploads `final/` to the Hugging Face Hub, with a model card."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import HfApi, ModelCard, ModelCardData, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id
from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_info, rank_zero_only, rank_zero_warn
from transformers.utils import ADAPTER_CONFIG_NAME

from callbacks.export import Export
from rlmodules import files
from rlmodules.errors import ConfigError, require
from rlmodules.folder import FINAL
from rlmodules.policy.loading import BASE_FINGERPRINT

_WHOLE = ["config.json", "model.safetensors", "model.safetensors.index.json", "model-?????-of-?????.safetensors"]
_ADAPTER = [ADAPTER_CONFIG_NAME, "adapter_model.safetensors", BASE_FINGERPRINT]
_TOKENIZER = ["special_tokens_map.json", "added_tokens.json", "tokenizer.json", "tokenizer.model", "chat_template.*"]
_TOKENIZER += ["vocab.json", "merges.txt", "additional_chat_templates/*"]
MODEL_FILES = [*_WHOLE, *_ADAPTER, *_TOKENIZER, "merged/*"]
"""Those of an earlier upload must go, or its adapter and its special tokens would be loaded with the new weights."""
_IS_START = "is what the run starts from, and it loads that again to resume"


class HubUpload(Callback):
    """Uploads once the run and its last checkpoint are on the disk. It uses the token of `hf auth login`.

    Args:
        repo_id: Null is the run folder's name, under your account.
        private: Whether the repository is private. A private upload to a public repository is refused.
    """

    def __init__(self, repo_id: str | None = None, private: bool = True) -> None:
        self.repo_id, self.private = repo_id, private

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        exports = any(isinstance(callback, Export) for callback in trainer.callbacks)  # type: ignore[attr-defined]
        require(exports, "callbacks.hub uploads final/, which callbacks.export writes. Keep both.")
        if trainer.is_global_zero:
            repo_id = self._repo_id(trainer)
            try:
                validate_repo_id(repo_id)
            except HFValidationError as error:
                raise ConfigError(f"Set another --callbacks.hub.repo_id. {error}") from error
            require(
                not _is_one_of(repo_id, pl_module.name), f"Set another --callbacks.hub.repo_id: {repo_id} {_IS_START}."
            )
            require(get_token(), "callbacks.hub needs a token. Run `hf auth login`, or set HF_TOKEN.")

    def _repo_id(self, trainer: Trainer) -> str:
        return self.repo_id or Path(trainer.default_root_dir).resolve().name

    def _obstacle(self, api: HfApi, repo_id: str, is_public: bool, module: Any) -> str | None:
        if self.private and is_public:
            return "is public"
        if _is_one_of(repo_id, module.name, module.pretrained.base_name):
            return _IS_START
        if module.policy.peft and "config.json" in api.list_repo_files(repo_id):
            return "holds a whole model, which an adapter must not replace"
        return None

    @rank_zero_only
    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        folder, repo_id, api = Path(trainer.default_root_dir, FINAL).resolve(), self._repo_id(trainer), HfApi()
        files.write_text(folder / "README.md", str(_card(repo_id, trainer, pl_module)))
        try:
            repo_id = api.create_repo(repo_id, private=self.private, exist_ok=True).repo_id
            is_public = not api.model_info(repo_id).private
            if obstacle := self._obstacle(api, repo_id, is_public, pl_module):
                advice = f"The model is safe in {folder}. Upload that folder to another repository."
                rank_zero_warn(f"Nothing was uploaded: {repo_id} {obstacle}. {advice}")
                return
            with _to_publish(folder) if is_public else nullcontext(folder) as source:
                api.upload_folder(
                    repo_id=repo_id,
                    folder_path=source,
                    commit_message=f"Step {trainer.global_step}",
                    delete_patterns=MODEL_FILES,
                )
        except Exception as error:  # whatever went wrong out there, the run itself is complete
            flags = ["--private"] * self.private + [f"--delete={name}" for name in MODEL_FILES]
            retry = shlex.join(["hf", "upload", repo_id, str(folder), *flags])
            rank_zero_warn(
                f"The upload failed: {error}\nThe model is safe in {folder}. To try again: {retry}\n"
                "That command replaces any model there with the files as they are, also in a public repository."
            )
        else:
            rank_zero_info(f"Uploaded to {api.endpoint}/{repo_id}, which is {'public' if is_public else 'private'}.")


def _is_one_of(repo_id: str, *names: str) -> bool:
    return any(name.casefold() == repo_id.casefold() and not Path(name).is_dir() for name in names)


@contextmanager
def _to_publish(folder: Path) -> Iterator[Path]:
    """An adapter's config names a local base by its path, which is private. `./` keeps the name from being a hub id."""
    with TemporaryDirectory() as temporary:
        copy = shutil.copytree(folder, Path(temporary, FINAL), copy_function=os.symlink)
        if (path := copy / ADAPTER_CONFIG_NAME).exists():
            config = json.loads(path.read_bytes())
            if (base := Path(config["base_model_name_or_path"])).is_absolute():
                path.unlink()
                path.write_text(json.dumps(config | {"base_model_name_or_path": f"./{base.name}"}, indent=2))
        yield copy


def _card(repo_id: str, trainer: Trainer, module: Any) -> ModelCard:
    """A local base model goes by its folder's name, since its path is private."""
    base, task = module.pretrained.base_name, module.data.task.name
    is_local = Path(base).is_dir()
    data = ModelCardData(
        base_model=None if is_local else base,
        library_name="peft" if module.lora else "transformers",
        pipeline_tag="text-generation",
        tags=["rlmodules", "reinforcement-learning", task],
    )
    settings = {
        "Steps": trainer.global_step,
        "Problems per step": module.data.problems_per_step,
        "Episodes per problem": module.group_size,
        "Advantage": type(module.advantage).__name__,
        "Loss": type(module.loss).__name__,
        "Peak learning rate": module.learning_rate,
        "KL weight": module.kl_coef,
        "Thinking": module.thinking or "off",
        "Quantisation of the base": module.quantization or "none",
    }
    settings |= {name: f"{value:.1%}" for name, value in module.evaluation.items() if name.startswith("val/accuracy")}
    rows = "".join(f"| {name} | {value} |\n" for name, value in settings.items())
    return ModelCard(
        f"---\n{data.to_yaml()}\n---\n\n# {repo_id}\n\n"
        f"`{Path(base).name if is_local else base}`, trained on `{task}` by reinforcement learning with rlmodules.\n\n"
        f"| Setting | Value |\n|---|---|\n{rows}"
    )
