"""From a request to a checked prompt, without the weights. Any thread may use it."""

from .. import Picture, Request, RequestError
from .architecture import Architecture
from .checkpoint import Checkpoint
from .prompt import Prompt, assemble
from .text import Chat


class Planner:
    def __init__(self, checkpoint: Checkpoint, architecture: Architecture, context: int) -> None:
        self.chat = Chat(checkpoint.folder, architecture.dialect, architecture.decoder.vocabulary)
        self.context = context
        self._vision = architecture.vision

    def prompt(self, request: Request) -> Prompt:
        prompt = self.assemble(self.chat.encode(request, self.context))
        if len(prompt.ids) >= self.context:
            raise RequestError(
                f"The prompt has {len(prompt.ids)} tokens, and must leave room for an answer in a context of "
                f"{self.context}. Send less text or fewer pictures, or raise --ctx-len if the model allows.",
                "messages",
            )
        return prompt

    def assemble(self, pieces: list[list[int] | Picture]) -> Prompt:
        return assemble(pieces, self._vision, self.chat.markup, self.chat.assistant_header)
