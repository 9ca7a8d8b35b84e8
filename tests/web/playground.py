"""The page, as a person uses it."""

import io
import json

from PIL import Image
from playwright.sync_api import expect


def picture_file(pixels, name="picture.png", **options):
    file = io.BytesIO()
    kind = name.rpartition(".")[2]
    Image.fromarray(pixels).save(file, kind, **options)
    return {"name": name, "mimeType": f"image/{kind}", "buffer": file.getvalue()}


class Playground:
    def __init__(self, page, url):
        self.page, self._url = page, url
        self.faults, self.chats = [], []
        self.question = page.get_by_role("textbox", name="Question")
        self.frames = page.get_by_role("list", name="Filmstrip").get_by_role("listitem")
        self.turn = page.get_by_role("article").last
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

    def set(self, label, value):
        self.page.get_by_label(label).fill(str(value))
        self.page.get_by_label(label).blur()

    def choose(self, *files):
        with self.page.expect_file_chooser() as chooser:
            self.button("Choose files").click()
        chooser.value.set_files(list(files))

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

    def parts_sent(self):
        return self.chats[-1].post_data_json["messages"][0]["content"]

    def copied(self, button):
        self.button(button).click()
        expect(self.page.get_by_role("dialog")).to_contain_text("Copied in full")
        self.page.keyboard.press("Escape")
        return self.page.evaluate("navigator.clipboard.readText()")
