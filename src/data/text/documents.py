"""Turns documents into tokens, and tokens into text, at the requests of tokenizer.cc.

Each request and each reply is a line of JSON. token_file.h gives the format of the cached file.
"""

from __future__ import annotations

import array
import bisect
import dataclasses
import gzip
import hashlib
import itertools
import json
import os
import re
import select
import shutil
import signal
import struct
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import tokenizers
from chat import BadInput, Messages, Model, Span

TRAINED = 1 << 31
BATCH_CHARACTERS = 1 << 19
KINDS = '{"text"}, {"prompt", "completion"} or {"messages"}'


@dataclasses.dataclass
class Part:
    """A record, or a section of a plain text file."""

    file: int
    line: int
    source: str  # As the file has it.
    text: str
    answers: list[Span] | None = None  # None for a text, which may be continued in further rows.
    is_chat: bool = False
    opens: bool = True  # Otherwise its first character is the last one of the section before.
    closes: bool = True
    ids: list[int] = dataclasses.field(default_factory=list)
    trained: list[int] = dataclasses.field(default_factory=list)


def check_messages(messages: Any) -> Messages:
    if not isinstance(messages, list) or not messages:
        raise BadInput('"messages" must be a list of {"role", "content"}, with at least one')
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise BadInput(f'message {number} has no "role"')
        # A template may write any role, and such an answer would silently go untrained.
        if message["role"] != "assistant" and message["role"].strip(" .").lower() == "assistant":
            raise BadInput(f'message {number} has the role "{message["role"]}"; write "assistant"')
        if not isinstance(message.get("content"), str) and not message.get("tool_calls"):
            raise BadInput(f'message {number} needs a string as its "content"')
    return [{key: value for key, value in message.items() if value is not None}
            for message in messages]


def parse_record(model: Model, file: int, line: int, source: str) -> Part:
    try:
        record = json.loads(source)
    except json.JSONDecodeError as error:
        raise BadInput(f"the line is not JSON: {error.msg.removesuffix(' at')} at column "
                       f"{error.colno}. Each line must be one whole {KINDS}.") from None
    fields = record if isinstance(record, dict) else {}
    messages, prompt, completion, text = map(
        fields.get, ("messages", "prompt", "completion", "text"))
    first = 0
    if messages is None and isinstance(prompt, list) and isinstance(completion, list):
        messages, first = prompt + completion, len(prompt)
    if messages is not None:
        chat, answers = model.chat(check_messages(messages), fields.get("tools"), first)
        return Part(file, line, source, chat, answers, is_chat=True)
    if isinstance(prompt, str) and isinstance(completion, str):
        whole = prompt + completion
        return Part(file, line, source, whole, [(len(prompt), len(whole))] if completion else [])
    if isinstance(text, str):
        return Part(file, line, source, text)
    has = ", ".join(f'"{key}" ({type(value).__name__})' for key, value in fields.items())
    raise BadInput(f"a record is {KINDS}, with strings; this one has {has[:200] or 'no field'}")


def read_records(model: Model, file: int, stream: IO[str], path: str) -> Iterator[Part]:
    for line, source in enumerate(stream, 1):
        source = source.lstrip("\ufeff").strip()
        if not source:
            continue
        check_decoded(source, path, line)
        try:
            part = parse_record(model, file, line, source)
            part.text.encode()
        except UnicodeEncodeError:
            raise BadInput(f"{path}:{line}: a \\u escape is half of a character") from None
        except (BadInput, RecursionError, ValueError) as error:
            raise BadInput(f"{path}:{line}: {error}") from None
        yield part


def check_decoded(text: str, path: str, line: int) -> None:
    if bad := re.search("[\0\udc80-\udcff]", text):
        line += text.count("\n", 0, bad.start())
        raise BadInput(f"{path}:{line}: the text is not UTF-8. Set `encoding`, such as "
                       '"windows-1252" or "utf-16", or save it as UTF-8.')


def read_sections(file: int, stream: IO[str], path: str) -> Iterator[Part]:
    """A section ends with a word, where no tokenizer joins the characters on both sides."""
    size = min(max(os.path.getsize(path) // 16, 1 << 11), 1 << 16)
    text, line, last = stream.read(2 * size).removeprefix("\ufeff"), 1, ""
    if re.match(r'\s*{\s*"(text|prompt|messages)"\s*:', text):
        raise BadInput(f"{path} holds JSON Lines, so its name must end in .jsonl")
    while text:
        text += stream.read(2 * size - len(text))  # So only the file's end leaves it shorter.
        cut = len(text)
        if cut >= 2 * size:
            word = re.compile(r"[^\W_][\s\u3001\u3002\uff0c]").search(text, size)
            cut = word.start() + 1 if word else size
        section, text = text[:cut], text[cut:]
        check_decoded(section, path, line)
        yield Part(file, line, section, last + section, opens=not last, closes=not text)
        line, last = line + section.count("\n"), section[-1]


def read_parts(model: Model, request: dict[str, Any]) -> Iterator[Part]:
    for file, (path, holds_records) in enumerate(request["files"]):
        try:
            with open(path, "rb") as raw:
                opener: Any = gzip.open if raw.read(2) == b"\x1f\x8b" else open
            with opener(path, "rt", encoding=request["encoding"] or "utf-8",
                        errors="surrogateescape") as stream:
                if holds_records:
                    yield from read_records(model, file, stream, path)
                else:
                    yield from read_sections(file, stream, path)
        except (OSError, EOFError, LookupError, UnicodeError, zlib.error) as error:
            raise BadInput(f"{path}: cannot read: {error}") from None


def continuation(model: Model, text: str, ids: list[int]) -> list[int]:
    """The ids of all but the text's first character, from those of the whole."""
    def encode(words: str) -> list[int]:
        return list(model.tokenizer.encode(words, add_special_tokens=False).ids)

    # Where a section had to end inside a word, one token may have characters of both sides.
    for before in (text[0], "\n"):
        head, whole = encode(before), ids if before == text[0] else encode(before + text[1:])
        if whole[:len(head)] == head:
            return whole[len(head):]
    return encode(text[1:])


def encode_batch(model: Model, parts: list[Part], on_prompts: bool) -> list[Part]:
    # A template writes its own special tokens, and a later section continues the one before.
    for adds in (False, True):
        chosen = [part for part in parts if adds == (part.opens and not part.is_chat)]
        encodings = model.tokenizer.encode_batch([p.text for p in chosen], add_special_tokens=adds)
        for part, encoding in zip(chosen, encodings):
            part.ids = encoding.ids
            if not part.opens:
                part.ids = continuation(model, part.text, part.ids)
            while not part.closes and adds and encoding.special_tokens_mask[len(part.ids) - 1]:
                part.ids.pop()
            whole = part.answers is None or on_prompts
            part.trained = [int(whole and part.text != "")] * len(part.ids)
            if part.answers and not whole:
                offsets = encoding.offsets
                starts, ends = zip(*part.answers)
                for i, (start, end) in enumerate(offsets):
                    # The last answer that starts before the token's end. A token of blanks may
                    # have an empty span, and one that the tokenizer adds has (0, 0).
                    at = bisect.bisect_left(starts, end) - 1
                    part.trained[i] = int(at >= 0 and min(start, end - 1) < ends[at])
            if part.answers and not part.is_chat:
                add_end(model, part)
            if part.opens and part.trained:
                part.trained[0] = 0  # Nothing comes before it to predict it from.
    return parts


def add_end(model: Model, part: Part) -> None:
    if not model.ends or not part.ids:
        return
    if part.ids[-1] != model.ends[0]:
        part.ids.append(model.ends[0])
        part.trained.append(0)
    part.trained[-1] = int(len(part.ids) > 1 and part.text != "")


def encode_parts(model: Model, request: dict[str, Any]) -> Iterator[Part]:
    batch: list[Part] = []
    characters = 0
    for part in read_parts(model, request):
        batch.append(part)
        characters += len(part.text) + 64
        if characters >= BATCH_CHARACTERS:
            yield from encode_batch(model, batch, request["train_on_prompts"])
            batch, characters = [], 0
    yield from encode_batch(model, batch, request["train_on_prompts"])


class TokenWriter:
    """Writes the tokens as they come, and then the table of documents."""

    def __init__(self, out: IO[bytes], table: IO[bytes]) -> None:
        self.out, self.table = out, table
        self.tokens = self.documents = self.largest = self.checksum = 0
        self.opened: Part | None = None
        out.write(bytes(32))

    def open(self, part: Part) -> None:
        self.close()
        self.opened, self.key = part, hashlib.blake2b(digest_size=8)
        self.length = self.first = self.end = 0

    def add(self, source: str, ids: list[int], trained: list[int]) -> None:
        if 1 in trained:
            self.first = self.first or self.length + trained.index(1)
            self.end = self.length + len(trained) - trained[::-1].index(1)
        self.length += len(ids)
        self.largest = max(self.largest, max(ids, default=0))
        self.key.update(source.encode())
        self.write(array.array("I", [i | TRAINED * on for i, on in zip(ids, trained)]).tobytes())

    def close(self) -> None:
        if part := self.opened:
            self.table.write(struct.pack("=qqq8sqii", self.length, self.first, self.end,
                                         self.key.digest(), part.line, part.file,
                                         part.answers is None))
            self.tokens += self.length
            self.documents += 1

    def write(self, data: bytes) -> None:
        self.checksum = zlib.crc32(data, self.checksum)
        self.out.write(data)

    def finish(self) -> None:
        self.close()
        self.table.seek(0)
        shutil.copyfileobj(self.table, self)
        self.out.seek(0)
        self.out.write(struct.pack("=8sqqII", b"LIONTOK1", self.tokens, self.documents,
                                   self.largest, self.checksum))
        self.out.flush()
        os.fsync(self.out.fileno())


def write_cache(model: Model, request: dict[str, Any]) -> None:
    path = Path(request["cache"])
    shown = time.monotonic()
    with path.open("wb") as out, tempfile.TemporaryFile(dir=path.parent) as table:
        writer = TokenWriter(out, table)
        last: list[int] = []
        for part in encode_parts(model, request):
            if part.answers is None and part.closes:
                add_end(model, part)
            # The sections of a lone file are documents, so that some can be held out.
            if part.opens or len(request["files"]) == 1:
                writer.open(part)
                writer.add("", *(([], []) if part.opens else (last, [0] * len(last))))
            writer.add(part.source, part.ids, part.trained)
            last = part.ids[-1:]
            if time.monotonic() > shown + 20:
                shown = time.monotonic()
                print(f"Tokenising {request['files'][part.file][0]}, at line {part.line}",
                      file=sys.stderr)
        writer.finish()


def write_texts(model: Model, request: dict[str, Any]) -> None:
    """For an encoder. The texts follow the first reply, up to an empty line."""
    path = Path(request["cache"])
    tokenizer = model.tokenizer
    tokenizer.enable_truncation(request["length"],
                                direction=model.config.get("truncation_side") or "right")
    reply()
    rows = map(json.loads, iter(sys.stdin.buffer.readline, b"\n"))
    with path.open("wb") as out, tempfile.TemporaryFile(dir=path.parent) as table:
        writer = TokenWriter(out, table)
        while batch := [tuple(row) if row[1:] else row[0] for row in itertools.islice(rows, 256)]:
            for encoding in tokenizer.encode_batch(batch):
                if len(encoding) > request["length"]:
                    raise BadInput(f"`shape: {request['length']}` leaves no room for a text")
                ids = [i for i in encoding.ids if i != request["padding"]]
                writer.open(Part(0, 0, "", ""))
                writer.add("", ids, [0] * len(ids))
        writer.finish()


def describe(model: Model, part: Part, show: bool) -> str:
    if not show:
        return json.dumps({"ids": part.ids, "trained": part.trained})
    text, inside = "", 0
    stream = tokenizers.decoders.DecodeStream(skip_special_tokens=False)
    for token, trained in zip(part.ids, part.trained):
        text += "" if trained == inside else "[[" if trained else "]]"
        text += stream.step(model.tokenizer, token) or ""
        inside = trained
    return f"--- line {part.line}, {len(part.ids)} tokens\n{text}{']]' * inside}"


class Conversation:
    """A prompt's ids, and the text of the ids that follow it."""

    def __init__(self, model: Model, request: dict[str, Any]) -> None:
        self.tokenizer = model.tokenizer
        is_chat = "messages" in request
        text = model.template().render(request["messages"], prompt=True) if is_chat else request[
            "prompt"]
        self.prompt: list[int] = self.tokenizer.encode(text, add_special_tokens=not is_chat).ids
        self.stream = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        self.ids: list[int] = []
        self.length = 0
        # A decoder drops the blank before the first word, which a continuation must keep.
        for token in [] if is_chat else self.prompt:
            self.decode(token)

    def decode(self, token: int | None) -> str:
        """The characters that the token completes. None ends the text, and gives what is left."""
        if token is None:
            return str(self.tokenizer.decode(self.ids)[self.length:])
        self.ids.append(token)
        text: str = self.stream.step(self.tokenizer, token) or ""
        self.length += len(text)
        return text


def reply(**fields: Any) -> None:
    sys.stdout.buffer.write(json.dumps(fields, ensure_ascii=False).encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


def serve() -> None:
    model = None
    for line in sys.stdin.buffer:
        request = json.loads(line)
        model = model or Model(Path(request["folder"]))
        if "cache" in request:
            (write_texts if "length" in request else write_cache)(model, request)
            reply()
        elif "files" in request:
            part = None
            for part in encode_parts(model, request):
                if 1 not in part.trained and not (part.answers is None and part.text):
                    print(f"{request['files'][part.file][0]}:{part.line}: the record has nothing "
                          "to train on", file=sys.stderr)
                reply(line=describe(model, part, request["show"]))
            if part is None:
                raise BadInput(f"{request['files'][0][0]} holds no records")
            reply()
        elif "decode" not in request:
            conversation = Conversation(model, request)
            reply(ids=conversation.prompt, ends=model.ends, context=model.context)
        else:
            reply(text=conversation.decode(request["decode"]))


def end_with_parent() -> None:
    hangup = select.poll()
    hangup.register(sys.stdin, select.POLLHUP)
    hangup.poll()
    os._exit(1)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGPROF):
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        serve()
    except BadInput as error:
        reply(error=str(error))
    except OSError as error:
        reply(failure=str(error))
    except Exception as error:
        reply(error=f"the model's tokenizer or its settings are malformed: {error!r}")
