"""Tiny random language models and their tokenizer, written by transformers itself.

As a script, it writes one into the folder that it is given.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

VOCABULARY = 61
# The sizes are alike, so that OpenCL compiles most kernels once.
DECODER = {"vocab_size": VOCABULARY, "hidden_size": 16, "intermediate_size": 24,
           "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
           "head_dim": 8, "max_position_embeddings": 64, "rms_norm_eps": 1e-3}
FAMILIES = {
    "llama": {**DECODER, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True,
              "rope_parameters": {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0,
                                  "low_freq_factor": 0.5, "high_freq_factor": 2.0,
                                  "original_max_position_embeddings": 16}},
    "mistral": {**DECODER, "sliding_window": 5,
                "rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 2.0}},
    "qwen2": {**DECODER, "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": {**DECODER, "tie_word_embeddings": True},
    "gemma3_text": {**DECODER, "sliding_window": 5, "query_pre_attn_scalar": 3,
                    "layer_types": ["sliding_attention", "full_attention"],
                    "rope_parameters": {
                        "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
                        "full_attention": {"rope_type": "linear", "rope_theta": 200.0,
                                           "factor": 4.0}}},
    "gpt2": {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64,
             "scale_attn_by_inverse_layer_idx": True, "resid_pdrop": 0.0, "embd_pdrop": 0.0,
             "attn_pdrop": 0.0, "bos_token_id": 1, "eos_token_id": 1},
}
TEMPLATE = ("{% for message in messages %}<{{ message.role }}> {{ message.content }} <end> "
            "{% endfor %}{% if add_generation_prompt %}<assistant> {% endif %}")


def randomized(model, spread=0.3):
    """With weights large enough that a mistake shows, in the norms and biases too."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(spread * torch.randn_like(parameter))
    return model.eval()


def make_model(family, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(
        FAMILIES[family] | changes)))
    return randomized(transformers.AutoModelForCausalLM.from_config(config))


def load_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def write_tokenizer(folder, added=()):
    """Its words are w4, w5 and so on, each with its number as its id."""
    words = ["<unknown>", "<end>", "<user>", "<assistant>"]
    words += [f"w{i}" for i in range(len(words), VOCABULARY)]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unknown>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>",
                                                     chat_template=TEMPLATE)
    tokenizer.add_tokens(list(added))
    tokenizer.save_pretrained(folder)


def write_chats(path, count):
    Path(path).write_text("".join(json.dumps({"messages": [
        {"role": "user", "content": " ".join(f"w{4 + (i + j) % 20}" for j in range(1 + i % 3))},
        {"role": "assistant", "content": " ".join(f"w{30 + j}" for j in range(1 + i % 4))}]}) + "\n"
        for i in range(count)))


if __name__ == "__main__":
    make_model("llama").save_pretrained(sys.argv[1])
    write_tokenizer(sys.argv[1])
