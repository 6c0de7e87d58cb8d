"""Tiny random models of many architectures, and tokenizers trained on a few sentences."""

import string

import torch
import transformers as tf
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

SENTENCES = [
    "the film was good and the food was great",
    "the film was bad and the food was awful",
    "Is this review negative or positive? Answer: negative",
    "Is this review negative or positive? Answer: positive",
    "Is it true or false? Answer: true untrue false yes no Yes No",
]
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
}
_GROUPED = {**_SMALL, "num_key_value_heads": 2, "head_dim": 8}
_GPT = {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 256, "initializer_range": 0.2}
ENCODERS = {
    "bert": _SMALL,
    "roberta": _SMALL,
    "deberta-v2": {**_SMALL, "relative_attention": True, "conv_kernel_size": 3},
    "albert": {**_SMALL, "embedding_size": 16},
}
DECODERS = {
    "gpt2": _GPT,
    "gptj": {**_GPT, "rotary_dim": 4},
    "gpt_neox": _SMALL,
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "mistral": {**_GROUPED, "sliding_window": 8},
    "gemma": _GROUPED,
    "gemma2": {**_GROUPED, "sliding_window": 8, "final_logit_softcapping": 2.0},
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 4,
        "window_size": 8,
        "attention_types": [[["global", "local"], 1]],
        "initializer_range": 0.2,
    },
    "bloom": {"hidden_size": 32, "n_layer": 3, "n_head": 4, "initializer_range": 0.2},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 3, "state_size": 4},
}
SEQ2SEQ = {
    "t5": {
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 3,
        "num_heads": 4,
        "feed_forward_proj": "gated-gelu",
        "decoder_start_token_id": 1,
    },
    "bart": {
        "d_model": 32,
        "max_position_embeddings": 256,
        "init_std": 0.2,
        **{f"{side}_layers": 3 for side in ("encoder", "decoder")},
        **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    },
}
ARCHITECTURES = ENCODERS | DECODERS | SEQ2SEQ


def tokenizer(template="$A", lowercase=False, **options):
    """Byte-level BPE, so that it reads any text. `template` adds special tokens."""
    core = Tokenizer(models.BPE())
    core.normalizer = normalizers.Lowercase() if lowercase else None
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(SENTENCES, trainer)
    return _wrapped(core, template, **options)


def latin_tokenizer():
    """As T5's: it knows Latin letters alone, and its vocabulary holds its special tokens."""
    pieces = [*SPECIALS, "▁", *string.ascii_letters, *string.digits, *string.punctuation]
    core = Tokenizer(models.Unigram([(p, 0.0 if p in SPECIALS else -1.0) for p in pieces], 3))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return _wrapped(core, "$A </s>")


def _wrapped(core, template, **options):
    core.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    names = dict(zip(["bos", "pad", "eos", "unk", "mask"], SPECIALS, strict=True))
    specials = {f"{role}_token": token for role, token in names.items()}
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, **(specials | options))


def model(architecture, seed=0, **overrides):
    """A `(model, tokenizer)` with its output head, in evaluation mode."""
    if architecture in DECODERS:
        auto, template = tf.AutoModelForCausalLM, "<s> $A" if architecture == "llama" else "$A"
    elif architecture in SEQ2SEQ:
        auto, template = (
            tf.AutoModelForSeq2SeqLM,
            "$A </s>" if architecture == "t5" else "<s> $A </s>",
        )
    else:
        auto, template = tf.AutoModelForMaskedLM, "<s> $A </s>"
    words = tokenizer(template)
    ids = {"vocab_size": len(words), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = tf.AutoConfig.for_model(
        architecture, **(ids | ARCHITECTURES[architecture] | overrides)
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return auto.from_config(config).eval(), words


def multimodal(kind):
    """A "llava" or a "gemma3", whose vision tower has as many layers as its language model."""
    words = tokenizer("<s> $A")
    text = {**_GROUPED, "vocab_size": len(words), "pad_token_id": 1}
    text["model_type"] = {"llava": "llama", "gemma3": "gemma3_text"}[kind]
    vision = {**_SMALL, "model_type": "siglip_vision_model", "image_size": 16, "patch_size": 4}
    config = tf.AutoConfig.for_model(
        kind, text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return tf.AutoModelForImageTextToText.from_config(config).eval(), words


def save(architecture, folder, **options):
    return write(model(architecture, **options), folder)


def write(parts, folder):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def save_entailment(
    folder, labels=("entailment", "not_entailment"), architecture="deberta-v2", **overrides
):
    """By default a DeBERTa classifier with relative positions, like the default model."""
    relative = {"position_buckets": 32, "pos_att_type": ["p2c", "c2p"], "share_att_key": True}
    relative = relative | {"norm_rel_ebd": "layer_norm"} if architecture == "deberta-v2" else {}
    body, words = model(architecture, **relative | overrides)
    body.config.id2label = dict(enumerate(labels))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        tf.AutoModelForSequenceClassification.from_config(body.config).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)
