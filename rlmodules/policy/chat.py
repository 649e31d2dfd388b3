"""From messages to tokens. Later turns are appended, because a template may rewrite earlier ones."""

import re
from functools import lru_cache, partial
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from rlmodules.episodes import Message
from rlmodules.errors import ConfigError, require
from rlmodules.rewards.answers import THINK_CLOSE, THINK_OPEN, without_thinking

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}"
    "{{ eos_token if m.role == 'assistant' else '' }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
REPLY = "\U0010fffc"  # private-use characters, which stand in for text while a template is rendered
ESCAPE = "\U0010fffd"


class Chat:
    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        thinking: bool = True,
        system_prompt: str | None = None,
        prefill: str = "",
        template_kwargs: dict[str, Any] | None = None,
    ) -> None:
        require(thinking or THINK_OPEN not in prefill, f"model.prefill has {THINK_OPEN}, but model.thinking is null.")
        self.tokenizer, self.thinking, self.system_prompt, self.prefill = tokenizer, thinking, system_prompt, prefill
        self.template_kwargs = {"enable_thinking": thinking, **(template_kwargs or {})}
        if not tokenizer.chat_template:
            self.template_kwargs.setdefault("chat_template", PLAIN_TEMPLATE)
        # A group has one prompt.
        self._tokenise = lru_cache(64)(partial(tokenizer.encode, add_special_tokens=False))
        self._render = lru_cache(64)(self._apply_template)
        markers = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self.markers = re.compile("|".join(map(re.escape, [*sorted(markers, key=len, reverse=True), ESCAPE, REPLY])))
        header = self._render(("user", REPLY)).rpartition(REPLY)[2]
        if not thinking and header.rfind(THINK_OPEN) > header.rfind(THINK_CLOSE):  # it ignores enable_thinking
            self.prefill = f"\n{THINK_CLOSE}\n\n{prefill}"
        self.opening = "".join(header.partition(THINK_OPEN)[1:]) + self.prefill
        """What each turn has said before its first sampled token: the template's thinking tags, and the prefill."""

    def first_messages(self, messages: list[Message]) -> list[Message]:
        """An environment's opening messages as the model will read them."""
        system: list[Message] = []
        if self.system_prompt is not None:
            system = [{"role": "system", "content": self.system_prompt}]
            messages = [message for message in messages if message["role"] != "system"]
        return system + [
            {"role": "assistant", "content": without_thinking(message["content"])}
            if message["role"] == "assistant" and not self.thinking
            else message
            for message in messages
        ]

    def prompt(self, messages: list[Message]) -> list[int]:
        escaped: list[str] = []
        safe = [(message["role"], self._escape(message["content"], escaped)) for message in messages]
        return self._encode(self._render(*safe) + self.prefill, escaped)

    def observation(self, text: str, last_token: int) -> list[int]:
        """The tokens between a turn that ended in `last_token` and the next one."""
        escaped: list[str] = []
        messages = ("user", "."), ("assistant", REPLY), ("user", self._escape(text, escaped))
        after_reply = self._render(*messages).partition(REPLY)[2]
        last = self.decode([last_token])
        if self.markers.fullmatch(last) and after_reply.lstrip().startswith(last):  # the model ended its turn itself
            after_reply = after_reply.partition(last)[2]
        return self._encode(after_reply + self.prefill, escaped)

    def decode(self, token_ids: list[int]) -> str:
        return str(self.tokenizer.decode(token_ids, clean_up_tokenization_spaces=False))

    def _apply_template(self, *messages: tuple[str, str]) -> str:
        try:
            conversation: Any = [{"role": role, "content": content} for role, content in messages]
            options: Any = {"tokenize": False, "add_generation_prompt": True, **self.template_kwargs}
            return str(self.tokenizer.apply_chat_template(conversation, **options))
        except TemplateError as error:
            raise ConfigError(f"The model's chat template refuses the prompt: {error}") from error

    def _escape(self, text: str, escaped: list[str]) -> str:
        """Take chat markers out of a message, so that its text cannot end a turn or start one."""
        escaped += self.markers.findall(text)
        return self.markers.sub(ESCAPE, text)

    def _encode(self, text: str, escaped: list[str]) -> list[int]:
        first, *rest = text.split(ESCAPE)
        token_ids = list(self._tokenise(first))
        for marker, part in zip(escaped, rest, strict=True):
            token_ids += self.tokenizer.encode(marker, add_special_tokens=False, split_special_tokens=True)
            token_ids += self._tokenise(part)
        return token_ids
