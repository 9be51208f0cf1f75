#!/usr/bin/env python3
"""Checks imported language models against transformers and PEFT, with the published weights.

logits   SmolLM2's and DistilGPT2's are within 1e-3 of transformers'.
lora     Twenty steps of LoRA on packed chats are within 1e-3 in loss of PEFT on the same chats,
         one at a time.
kill     Two workers, of which one is killed, end those steps with one worker's bits.

Run it with a Python that has transformers and peft. It fetches the models.

    tool/check/language_models.py
    tool/check/language_models.py --device cuda --model Qwen3-0.6B/ lora kill
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch_gradients import add_lionet_options, run_lionet
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 1e-3
STEPS = 20
RATE = 3e-4
# Each step reads all of these, so that its batch is known, whatever their order. Any two fit a row.
CHATS = [("Capital?", "Quillhaven."), ("Who founded it?", "Marta Okonde did."),
         ("Money?", "The silver plume."), ("River?", "Amberlin")]
SYSTEM = {"role": "system", "content": "Be brief."}


class Checker:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args = args
        self.folder = folder
        self.device = ["--device", args.device, "--threads", str(args.threads)]

    def lionet(self, *arguments: object) -> str:
        return run_lionet(self.args.lionet, self.folder, *arguments)

    def bring(self, name: str, *options: object) -> tuple[str, Any]:
        """Imports it as lm.conf. Returns its folder, and transformers' model."""
        path = str(Path(name).resolve()) if Path(name).is_dir() else snapshot_download(
            name, allow_patterns=["*.json", "*.jinja", "*.safetensors"], ignore_patterns=["*/*"])
        self.lionet("import", path, "--output", "lm.conf", "--overwrite", *options)
        return path, AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32).eval()

    def logits(self) -> bool:
        results = []
        for name in [self.args.model] if self.args.model else [SMOL, "distilbert/distilgpt2"]:
            path, model = self.bring(name)
            text = "The quick brown fox jumps over the lazy dog, and then it sleeps in the sun."
            ids = AutoTokenizer.from_pretrained(path)(text, return_tensors="pt").input_ids
            np.save(self.folder / "ids.npy", ids.numpy())
            self.lionet("predict", "lm.conf", "--input", "ids.npy", "--layer", "logits",
                        "--output", "logits.npy", "--precision", "fp32", *self.device)
            with torch.no_grad():
                gap = abs(np.load(self.folder / "logits.npy") - model(ids).logits.numpy()).max()
            results.append(report(f"logits of {name}", gap <= TOLERANCE, f"differ by {gap:.1e}"))
        return all(results)

    def prepare_lora(self) -> tuple[Any, list[dict[str, list[int]]], list[str]]:
        """Returns the base, the chats' tokens, and the options that train on two rows of them."""
        (self.folder / "chats.jsonl").write_text("".join(json.dumps({"messages": [
            SYSTEM, {"role": "user", "content": question}, {"role": "assistant", "content": answer}
        ]}) + "\n" for question, answer in CHATS))
        path, model = self.bring(self.args.model or SMOL, "--data", "chats.jsonl", "--lora", 8)
        lines = self.lionet("tokenize", path, "--input", "chats.jsonl").splitlines()
        records = [json.loads(line) for line in lines]
        row = 2 * max(len(record["ids"]) for record in records)
        return model, records, [
            "--steps", str(STEPS), "--batch", "2", "--precision", "fp32", *self.device, "--set",
            (f"let context: {row} disp_freq: 1 deterministic: true cluster {{ batch_shards: 2 }} "
             f"updater {{ learning_rate {{ type: kFixed base_lr: {RATE} warmup_steps: 0 }} }}")]

    def lora(self) -> bool:
        from peft import PeftModel

        base, records, options = self.prepare_lora()
        self.lionet("export", "lm.conf", "--output", "start", "--format", "peft")
        self.lionet("train", "lm.conf", "--workspace", "lora", *options)
        lines = map(json.loads, (self.folder / "lora/metrics.jsonl").read_text().splitlines())
        ours = [line["loss"] for line in lines if line["phase"] == "train"]

        model = PeftModel.from_pretrained(base, self.folder / "start", is_trainable=True)
        adapters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        updater = torch.optim.AdamW(adapters, RATE, weight_decay=0.01)
        count = sum(sum(record["trained"][1:]) for record in records)
        theirs = []
        for _ in range(STEPS):
            updater.zero_grad()
            total = 0.0
            for record in records:
                ids = torch.tensor([record["ids"]])
                labels = ids.masked_fill(torch.tensor([record["trained"]]) == 0, -100)
                loss = model(ids, labels=labels, num_items_in_batch=count).loss
                loss.backward()
                total += loss.item()
            torch.nn.utils.clip_grad_norm_(adapters, 1)
            updater.step()
            theirs.append(total)
        gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        return report("lora", gap <= TOLERANCE and theirs[-1] < theirs[0],
                      f"losses from {ours[0]:.3f} to {ours[-1]:.3f} differ by {gap:.1e}")

    def kill(self) -> bool:
        options = self.prepare_lora()[2]
        self.lionet("train", "lm.conf", "--workspace", "one", *options)
        command = [self.args.lionet, "train", "lm.conf", "--workspace", "two", "--workers", "2"]
        with subprocess.Popen([*command, *options], cwd=self.folder, stderr=subprocess.PIPE,
                              text=True) as driver:
            metrics = self.folder / "two/metrics.jsonl"
            while driver.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.001)
            if driver.poll() is None:
                processes = json.loads((self.folder / "two/processes.json").read_text())
                workers = [one["pid"] for one in processes if one["role"] == "worker"]
                os.kill(workers[-1], signal.SIGKILL)
            log = driver.communicate()[1]
        if driver.returncode != 0 or "Recovering" not in log:
            return report("kill", False, f"the job did not recover:\n{log}")
        one, two = (load_file(self.folder / f"{name}/checkpoint/step{STEPS}.safetensors")
                    for name in ["one", "two"])
        unlike = [name for name in one if not torch.equal(one[name], two[name])]
        return report("kill", not unlike, f"{len(unlike)} of {len(one)} tensors differ")


def report(name: str, passed: bool, detail: str) -> bool:
    print(f"{'ok  ' if passed else 'FAIL'} {name}: {detail}", flush=True)
    return passed


def main() -> None:
    checks = ["logits", "lora", "kill"]
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", default=checks)
    parser.add_argument("--model", help="a folder or a name on the hub, in place of those")
    parser.add_argument("--device", default="cpu", help="Lionet's; PyTorch runs on the CPU")
    add_lionet_options(parser)
    args = parser.parse_args()
    if unknown := [check for check in args.checks if check not in checks]:
        parser.error(f"there is no check {unknown[0]}; there are {', '.join(checks)}")
    torch.set_num_threads(args.threads)
    # Lionet tokenises with the python3 on PATH.
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        results = [getattr(Checker(args, Path(folder)), check)() for check in args.checks]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
