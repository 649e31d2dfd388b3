"""Uploads `final/` to the Hugging Face Hub, with a model card."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import HfApi, ModelCard, ModelCardData
from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_info, rank_zero_only, rank_zero_warn
from transformers.utils import ADAPTER_CONFIG_NAME

from callbacks.export import Export
from rlmodules import files
from rlmodules.errors import require
from rlmodules.folder import FINAL
from rlmodules.policy.loading import BASE_FINGERPRINT

_WHOLE = ["config.json", "model.safetensors", "model.safetensors.index.json", "model-?????-of-?????.safetensors"]
_ADAPTER = [ADAPTER_CONFIG_NAME, "adapter_model.safetensors", BASE_FINGERPRINT]
MODEL_FILES = [*_WHOLE, *_ADAPTER, *(f"merged/{name}" for name in _WHOLE)]
"""Those of an earlier upload must go, or its adapter would be loaded in place of new weights."""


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

    @rank_zero_only
    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        run = Path(trainer.default_root_dir).resolve()
        folder, repo_id, api = run / FINAL, self.repo_id or run.name, HfApi()
        files.write_text(folder / "README.md", str(_card(repo_id, trainer, pl_module)))
        try:
            repo_id = api.create_repo(repo_id, private=self.private, exist_ok=True).repo_id
            is_public = not api.model_info(repo_id).private
            if self.private and is_public:
                advice = "Make it private, or upload the folder to another repository."
                rank_zero_warn(f"Nothing was uploaded: {repo_id} is public. The model is safe in {folder}. {advice}")
                return
            is_its_base = pl_module.policy.peft and repo_id == pl_module.pretrained.base_name
            with _to_publish(folder) if is_public else nullcontext(folder) as source:
                api.upload_folder(
                    repo_id=repo_id,
                    folder_path=source,
                    commit_message=f"Step {trainer.global_step}",
                    delete_patterns=None if is_its_base else MODEL_FILES,
                )
        except Exception as error:  # whatever went wrong out there, the run itself is complete
            retry = f"hf upload {repo_id} {folder}{' --private' * self.private}"
            rank_zero_warn(
                f"The upload failed: {error}\nThe model is safe in {folder}. To try again: {retry}\n"
                "That command sends the files as they are, also to a repository that is already public."
            )
        else:
            rank_zero_info(f"Uploaded to {api.endpoint}/{repo_id}")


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
