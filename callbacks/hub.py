"""Uploads `final/` to the Hugging Face Hub, with a model card."""

from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, ModelCard, ModelCardData
from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_info, rank_zero_only, rank_zero_warn

from callbacks.export import Export
from rlmodules import files
from rlmodules.errors import ConfigError, require
from rlmodules.folder import FINAL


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
            if self.private and not api.model_info(repo_id).private:
                raise ConfigError("the repository exists and is public")
            api.upload_folder(repo_id=repo_id, folder_path=folder, commit_message=f"Step {trainer.global_step}")
        except Exception as error:  # whatever went wrong out there, the run itself is complete
            retry = f"hf upload {repo_id} {folder}{' --private' * self.private}"
            rank_zero_warn(f"The upload failed: {error}\nThe model is safe in {folder}. To try again: {retry}")
        else:
            rank_zero_info(f"Uploaded to {api.endpoint}/{repo_id}")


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
