"""A model's tokenizer and chat template, called as transformers calls them.

The library holds this file and documents.py, and starts them as tokenizer.h says.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import re
import resource
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox
import tokenizers

Messages = list[dict[str, Any]]
Span = tuple[int, int]  # Characters, from the first up to the second.

TEMPLATE_SECONDS = 5  # Of processor time, for one rendering.
TEMPLATE_BYTES = 1 << 30
STAND_IN = "\ue000answer\ue001"
# Where an encoder's settings name no class.
ENCODER_CLASSES = {"bert": "BertTokenizer", "distilbert": "BertTokenizer",
                   "roberta": "RobertaTokenizer"}
WORD_PIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer")


class BadInput(Exception):
    """Its text is the whole message for the user."""


def read_json(path: Path) -> dict[str, Any]:
    """The file's object, which is empty if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise BadInput(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise BadInput(f"{path} holds no JSON object")
    return content


@contextlib.contextmanager
def limited() -> Iterator[None]:
    """The timer's signal ends the process, since no exception can stop a long call into C."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm", "rb") as pages:
        most = int(pages.read().split()[0]) * resource.getpagesize() + TEMPLATE_BYTES
    if before[0] == resource.RLIM_INFINITY or most < before[0]:
        resource.setrlimit(resource.RLIMIT_AS, (most, before[1]))
    signal.setitimer(signal.ITIMER_PROF, TEMPLATE_SECONDS)
    try:
        yield
    except Exception as error:
        raise BadInput(f"the chat template failed: {str(error)[:300] or repr(error)}") from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, before)


class Template:
    """A stranger's code, which runs only in Jinja's sandbox and within limits."""

    def __init__(self, source: str, variables: dict[str, str]) -> None:
        self.variables = variables
        self.length = 0  # Of the text that is rendered so far.
        self.marked: list[Span] = []
        self.marks_answers = re.search(r"{%[-+]?\s*generation\s*[-+]?%}", source) is not None
        owner = self

        class Generation(jinja2.ext.Extension):
            tags = {"generation"}  # noqa: RUF012

            def parse(self, parser: Any) -> Any:
                next(parser.stream)
                body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
                return jinja2.nodes.CallBlock(self.call_method("_mark"), [], [], body)

            def _mark(self, caller: Callable[[], str]) -> str:
                text = caller()
                owner.marked.append((owner.length, owner.length + len(text)))
                return text

        def tojson(value: Any, ensure_ascii: bool = False, indent: int | None = None,
                   separators: Any = None, sort_keys: bool = False) -> str:
            return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent,
                              separators=separators, sort_keys=sort_keys)

        def raise_exception(message: str) -> NoReturn:
            raise jinja2.TemplateError(message)

        now = datetime.datetime.now()
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols])
        sandbox.filters["tojson"] = tojson
        sandbox.globals.update(raise_exception=raise_exception, strftime_now=now.strftime)
        with limited():  # Compiling already computes constant expressions.
            self.compiled = sandbox.from_string(source)

    def render(self, messages: Messages, tools: Any = None, prompt: bool = False) -> str:
        """With `prompt`, the text ends where an answer would start."""
        self.length, self.marked = 0, []
        longest = (1 << 20) + 16 * len(str((messages, tools)))
        blocks = []
        with limited():
            for block in self.compiled.generate(messages=messages, tools=tools, documents=None,
                                                add_generation_prompt=prompt, **self.variables):
                blocks.append(block)
                self.length += len(block)
                if self.length > longest:
                    raise OverflowError(f"it writes more than {longest} characters")
        return "".join(blocks)

    def closing(self, messages: Messages, tools: Any = None) -> str:
        """What follows the content of the last message."""
        text = self.render([*messages[:-1], {**messages[-1], "content": STAND_IN}], tools)
        return text.partition(STAND_IN)[2]

    def locate(self, messages: Messages, tools: Any, text: str, turn: int) -> Span:
        """Where an answer lies in `text`, with all that closes its turn.

        Many templates write a turn differently once others follow it, so the text of the first
        turns need not start that of all. The content is therefore found by replacing it.
        """
        replaced = {**messages[turn], "content": STAND_IN}
        before, found, after = self.render(
            [*messages[:turn], replaced, *messages[turn + 1:]], tools).partition(STAND_IN)
        prompt = self.render(messages[:turn], tools, prompt=True) if turn > 0 else ""
        if not found:  # As where a call of a tool takes the content's place.
            if not text.startswith(prompt):
                raise BadInput(f"the chat template leaves out message {turn + 1}")
            return len(prompt), shared(text, self.render(messages[:turn + 1], tools))
        start = shared(text, before)
        # The end is found from the later turns, since a turn without content may close otherwise.
        later = after[shared(after, self.closing(messages[:turn + 1], tools)):]
        end = max(start, len(text) - shared(text[::-1], later[::-1]))
        # The model itself writes whatever stands between the prompt and the content.
        if 0 < len(prompt) < start and text.startswith(prompt):
            start = start if prompt == self.render(messages[:turn], tools) else len(prompt)
        return start, end


def shared(one: str, other: str) -> int:
    """The length of the start that two texts have in common."""
    if one.startswith(other):
        return len(other)
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


class Model:
    """What a model's folder says about text. Only its data files are read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = read_json(folder / "tokenizer_config.json")
        architecture = read_json(folder / "config.json")
        family = architecture.get("model_type")
        self.class_name = (self.config.get("tokenizer_class")
                           or ENCODER_CLASSES.get(str(family), "")).removesuffix("Fast")
        self.tokenizer = self.read_tokenizer()
        if family in (None, "gpt2", "llama", *ENCODER_CLASSES):
            self.split_as_class()
        if read_json(folder / "sentence_bert_config.json").get("do_lower_case"):
            steps = [tokenizers.normalizers.Lowercase(), self.tokenizer.normalizer]
            self.tokenizer.normalizer = tokenizers.normalizers.Sequence(
                [step for step in steps if step is not None])
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        if "added_tokens_decoder" not in self.config:
            self.config.update(read_json(folder / "special_tokens_map.json"))
        if architecture.get("model_type") == "gpt2" and self.has("<|endoftext|>"):
            for name in ("bos_token", "eos_token", "unk_token"):
                self.config.setdefault(name, "<|endoftext|>")
        self.special = self.add_tokens()
        self.templates: dict[str, Template] = {}
        text_model = architecture.get("text_config") or architecture
        self.context = int(
            text_model.get("max_position_embeddings") or text_model.get("n_positions") or 0)

        # The ids that end an answer. The first of them also ends a text.
        eos = self.special.get("eos_token")
        self.ends: list[int] = [self.tokenizer.token_to_id(eos)] if eos else []
        for settings in (read_json(folder / "generation_config.json"), architecture, text_model):
            ids = settings.get("eos_token_id")
            self.ends += [i for i in (ids if isinstance(ids, list) else [ids])
                          if isinstance(i, int) and 0 <= i < self.tokenizer.get_vocab_size()]

    def has(self, token: str) -> bool:
        return self.tokenizer.token_to_id(token) is not None

    def read_tokenizer(self) -> Any:
        whole, vocabulary, merges, pieces = (self.folder / name for name in (
            "tokenizer.json", "vocab.json", "merges.txt", "vocab.txt"))
        try:
            if whole.exists():
                return tokenizers.Tokenizer.from_file(str(whole))
            if pieces.exists() and self.class_name in WORD_PIECE_CLASSES:
                bert = tokenizers.Tokenizer(
                    tokenizers.models.WordPiece.from_file(str(pieces), unk_token="[UNK]"))
                bert.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
                return self.with_special_tokens(bert, "[CLS] [SEP] [PAD] [UNK] [MASK]",
                                                tokenizers.processors.BertProcessing)
            if vocabulary.exists() and merges.exists() and (
                    self.class_name in ("", "GPT2Tokenizer", "RobertaTokenizer")):
                gpt2 = tokenizers.Tokenizer(
                    tokenizers.models.BPE.from_file(str(vocabulary), str(merges)))
                gpt2.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(
                    add_prefix_space=bool(self.config.get("add_prefix_space")))
                gpt2.decoder = tokenizers.decoders.ByteLevel()
                if self.class_name == "RobertaTokenizer":
                    return self.with_special_tokens(gpt2, "<s> </s> <pad> <unk> <mask>",
                                                    tokenizers.processors.RobertaProcessing)
                return gpt2
        except Exception as error:  # The library raises no narrower type.
            raise BadInput(f"{self.folder}: cannot read the tokenizer: {error}") from None
        raise BadInput(f"{self.folder} has no tokenizer.json. Copy the model's own there, or "
                       "write one with transformers' `save_pretrained`.")

    def with_special_tokens(self, tokenizer: Any, usual: str, processor: Any) -> Any:
        """Adds an encoder's five, of which the first two go before and after a text."""
        tokens = []
        for name, token in zip(("cls", "sep", "pad", "unk", "mask"), usual.split()):
            given = self.config.get(f"{name}_token") or token
            tokens.append(given["content"] if isinstance(given, dict) else given)
        tokenizer.add_special_tokens(tokens)
        first, last = ((token, tokenizer.token_to_id(token)) for token in tokens[:2])
        tokenizer.post_processor = processor(last, first)
        return tokenizer

    def split_as_class(self) -> None:
        """Some of transformers' classes split words in their own way, whatever the file says."""
        name = self.class_name
        prefix = self.config.get("add_prefix_space")
        if name in WORD_PIECE_CLASSES:
            if "do_lower_case" in self.config or self.tokenizer.normalizer is None:
                self.tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
                    handle_chinese_chars=self.config.get("tokenize_chinese_chars", True),
                    strip_accents=self.config.get("strip_accents"),
                    lowercase=self.config.get("do_lower_case", True))
        elif name in ("GPT2Tokenizer", "RobertaTokenizer"):
            self.tokenizer.normalizer = None
            self.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(
                add_prefix_space=bool(prefix))
        elif name == "LlamaTokenizer" and getattr(self.tokenizer.model, "byte_fallback", False):
            self.tokenizer.normalizer = None
            scheme = "always" if self.config.get("legacy") else "first"
            self.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(
                prepend_scheme="never" if prefix is False else scheme, split=False)

    def add_tokens(self) -> dict[str, str]:
        """Adds those that only the settings list, and returns the special ones by their names."""
        known = {token.content for token in self.tokenizer.get_added_tokens_decoder().values()}
        listed = self.config.get("added_tokens_decoder") or {}
        for number in sorted(listed, key=int):
            if listed[number]["content"] not in known:
                self.tokenizer.add_tokens([tokenizers.AddedToken(**listed[number])])
                known.add(listed[number]["content"])
        extra = self.config.get("extra_special_tokens") or self.config.get(
            "additional_special_tokens") or []
        named = {name: token for name, token in self.config.items() if name.endswith("_token")}
        named.update(extra if isinstance(extra, dict) else enumerate(extra))  # type: ignore[arg-type]
        special = {}
        for name, token in named.items():
            content = token.get("content") if isinstance(token, dict) else token
            if isinstance(content, str) and content not in known:
                self.tokenizer.add_special_tokens([content])
            if isinstance(content, str) and isinstance(name, str):
                special[name] = content
        return special

    def template_source(self, name: str) -> Any:
        own = self.folder / ("chat_template.jinja" if name == "default"
                             else f"additional_chat_templates/{name}.jinja")
        if own.exists():
            return own.read_text("utf-8")
        source = (self.config.get("chat_template")
                  or read_json(self.folder / "chat_template.json").get("chat_template"))
        if isinstance(source, list):
            return {entry["name"]: entry["template"] for entry in source}.get(name)
        return source if name == "default" else None

    def template(self, tools: Any = None) -> Template:
        """A model may have a further template for the chats that have tools."""
        name = "default" if tools is None else "tool_use"
        if name not in self.templates:
            source = self.template_source(name)
            if source is None and tools is not None:
                return self.templates.setdefault(name, self.template())
            if not isinstance(source, str):
                raise BadInput(f"{self.folder} has no chat template, so its model knows no chats. "
                               "Use the model's instruct version, put a chat_template.jinja "
                               "there, or use prompts and completions.")
            self.templates[name] = Template(source, self.special)
            # A template may close an answer with a token that no setting lists.
            with contextlib.suppress(BadInput):
                closing = self.templates[name].closing(
                    [{"role": "user", "content": "?"}, {"role": "assistant"}], tools)
                added = self.tokenizer.get_added_tokens_decoder()
                ids = self.tokenizer.encode(closing, add_special_tokens=False).ids
                self.ends += [i for i in ids if i in added and added[i].special][:1]
        return self.templates[name]

    def chat(self, messages: Messages, tools: Any, first: int) -> tuple[str, list[Span]]:
        """A chat's text, and its answers from message `first` on, each with its end token."""
        template = self.template(tools)
        text = template.render(messages, tools)
        ends = [self.tokenizer.id_to_token(end) for end in self.ends]
        turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        spans = []
        if template.marks_answers:
            for start, end in template.marked[sum(turn < first for turn in turns):]:
                left_out = next((token for token in ends if text.startswith(token, end)), "")
                spans.append((start, end + len(left_out)))
            return text, spans
        for turn in (turn for turn in turns if turn >= first):
            start, end = template.locate(messages, tools, text, turn)
            content = (messages[turn].get("content") or "").strip()
            # An answer may itself quote an end token.
            after = max(start, text.find(content, start, end) + len(content))
            stops = [at + len(token) for token in ends if (at := text.find(token, after, end)) >= 0]
            spans.append((start, min(stops, default=end)))
        return text, spans
