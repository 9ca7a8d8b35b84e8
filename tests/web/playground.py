"""The page, as a person uses it."""

import base64
import json

from playwright.sync_api import expect

KEY = "sésame-123"
PHONE = {"width": 360, "height": 640}

_TRANSFER = """([kind, files]) => {
    const data = new DataTransfer();
    for (const {name, mimeType, buffer} of files) {
        data.items.add(new File([Uint8Array.fromBase64(buffer)], name, {type: mimeType}));
    }
    const event = kind === "drop"
        ? new DragEvent(kind, {dataTransfer: data, bubbles: true, cancelable: true})
        : new ClipboardEvent(kind, {clipboardData: data, bubbles: true, cancelable: true});
    document.body.dispatchEvent(event);
}"""


def pictures_in(message):
    """What a scripted model saw of each picture or frame."""
    parts = (part for part in message["parts"] if isinstance(part, dict))
    return [frame for part in parts for frame in part.get("frames", [part])]


def digests(message):
    return [picture["sha"] for picture in pictures_in(message)]


def timed_numbers(message):
    """The time of each frame of a `counting` video, and the number that it shows."""
    return [(frame["time"], int(frame["stripes"], 2)) for frame in pictures_in(message)]


class Playground:
    def __init__(self, page, url):
        self.page, self._url = page, url
        self.faults, self.chats = [], []
        self.model = page.get_by_role("combobox", name="Model")
        self.news = page.locator("#news")
        self.question = page.get_by_role("textbox", name="Question", exact=True)
        self.frames = page.get_by_role("list", name="Filmstrip").get_by_role("figure")
        self.warnings = page.locator("#clip-warnings")
        self.errors = page.locator(".error:visible")
        self.turns = page.get_by_role("article")
        self.turn = self.turns.last
        self.answer = self.turn.locator(".answer")
        self.cost = page.locator("#cost")
        page.on("pageerror", self._note)
        page.on("console", self._note_message)
        page.on("request", self._note_request)
        page.goto(url)

    def _note(self, fault):
        self.faults.append(str(fault))

    def _note_message(self, message):
        if "Content Security Policy" in message.text:
            self._note(message.text)

    def _note_request(self, request):
        if not request.url.removeprefix("blob:").startswith(f"{self._url}/"):
            self._note(f"loaded {request.url}")
        if request.url.endswith("/chat/completions"):
            self.chats.append(request)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label)

    def set(self, label, value):
        self.field(label).fill(str(value))
        self.field(label).blur()

    def enter_key(self, key):
        self.field("API key").fill(key)
        self.page.keyboard.press("Enter")

    def choose(self, *files):
        with self.page.expect_file_chooser() as chooser:
            self.button("Choose files").click()
        chooser.value.set_files(list(files))

    def drop(self, *files, by="drop"):
        encoded = [file | {"buffer": base64.b64encode(file["buffer"]).decode()} for file in files]
        self.page.evaluate(_TRANSFER, [by, encoded])

    def begin(self, question):
        self.question.fill(question)
        self.button("Ask").click()

    def ask(self, question):
        self.begin(question)
        return self.finished_answer()

    def finished_answer(self):
        expect(self.turn).to_have_attribute("aria-busy", "false")
        return self.answer.text_content()

    def messages_seen(self, question="?"):
        """What a scripted model was given."""
        return json.loads(self.ask(question))["messages"]

    def copied(self, button):
        self.button(button).click()
        expect(self.page.get_by_role("dialog")).to_contain_text("Copied in full")
        self.page.keyboard.press("Escape")
        return self.page.evaluate("navigator.clipboard.readText()")

    def watch(self, question, model="sensing:1"):
        self.model.select_option(model)
        self.page.get_by_role("radio", name="Watch").check()
        self.field("Yes-or-no question").fill(question)
        self.button("Watch").click()
