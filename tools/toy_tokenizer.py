"""The toy's tokenizer: byte-level BPE with the published model's markers, and merges for a few words."""

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

CONTROL = (
    "<|endoftext|> <|im_start|> <|im_end|> <|image_pad|> <|video_pad|> <image> </image> <slice> </slice> "
    "<image_id> </image_id> <ref> </ref> <box> </box> <quad> </quad> <point> </point>"
)
MARKUP = "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response>"
WORDS = """system
user
assistant

red green blue yellow orange purple black white
red
green
blue
yellow
orange
purple
black
white
Describe the video. What colours do you see in these frames? Name each colour of this picture in order.
I see no frames. I look at each frame. Done. You are a helpful assistant. Tools image color is and
{"type": "function", "function": {"name": "report", "description": "", "parameters": {"type": "object",
"properties": {"count": {"type": "integer"}, "colours": {"type": "string"}}, "required": ["count"]}}}
<tools>
</tools>
<function=report>
<parameter=colours>
</parameter>
<parameter=count>
</function>
"""
# A word with the one mark before it, a digit, a run of marks, or white space.
PIECES = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+\n*|\s*\n+|\s+"


def build_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PIECES), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([WORDS, "\n\n"], trainer)
    tokenizer.add_special_tokens(CONTROL.split())
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKUP.split()])
    return tokenizer
