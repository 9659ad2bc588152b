"""A random language model with a tokenizer of single characters, so that nothing is downloaded."""

import tokenizers
import torch
import transformers


def save(folder, kind="Llama"):
    characters = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate("0123456789+=\n")}, []))
    characters.decoder = tokenizers.decoders.Fuse()
    transformers.PreTrainedTokenizerFast(tokenizer_object=characters).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens = {"vocab_size": 13, "bos_token_id": 12, "eos_token_id": 12, "tie_word_embeddings": True}
    config = getattr(transformers, f"{kind}Config")(**sizes, **tokens, max_position_embeddings=32)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder
