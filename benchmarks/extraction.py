"""Extraction against sorted batches."""

import torch
import transformers as tf

import tellwhy as tw
from benchmarks.tasks import SENTIMENT, arguments, header, row, timed
from tests.probing.plain import contrast_error

FLAN = "google/flan-t5-base"
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": tf.AutoModelForCausalLM,
    FLAN: tf.AutoModelForSeq2SeqLM,
}


def load_model(name):
    loaded = MODELS[name].from_pretrained(name).float(), tf.AutoTokenizer.from_pretrained(name)
    tw.extract(loaded, [("It is good", "It is bad")], cache=False)  # imports and first calls
    return loaded


def reviews(args):
    return tw.read(args.data / "rationales/cebab_food/train.jsonl", limit=args.rows)


def read(loaded, pairs, **options):
    return timed(tw.extract, loaded, pairs, cache=False, anchors=False, **options)


def pad_ids(sequences, device):
    rows = [torch.tensor(ids) for ids in sequences]
    pad = torch.nn.utils.rnn.pad_sequence
    return pad(rows, True).to(device), pad([*map(torch.ones_like, rows)], True).to(device)


@torch.inference_mode()
def read_sorted_batches(loaded, pairs, side, batch_size=16):
    """[row, answer, layer, width] at the answer's token, in sorted batches with no head."""
    model, tokenizer = loaded
    texts, answers = [text for pair in pairs for text in pair], None
    if side == "decoder":
        texts, answers = zip(*(text.rsplit(" ", 1) for text in texts), strict=True)
        answers = [[0, *ids[:-1]] for ids in tokenizer(answers).input_ids]
    ids = tokenizer(texts).input_ids
    body = model.get_encoder() if side == "encoder" else model.base_model
    order, states = torch.tensor([len(each) for each in ids]).argsort(), []
    for rows in order.split(batch_size):
        tokens, mask = pad_ids([ids[n] for n in rows], model.device)
        inputs = {"input_ids": tokens, "attention_mask": mask}
        last = mask.sum(1) - 1 - int(ids[0][-1] == tokenizer.eos_token_id)
        if answers:
            source = model.get_encoder()(**inputs)[0]
            tokens, own = pad_ids([answers[n] for n in rows], model.device)
            inputs = {"encoder_hidden_states": source, "encoder_attention_mask": mask}
            body, inputs["input_ids"], last = model.get_decoder(), tokens, own.sum(1) - 1
        layers = body(**inputs, output_hidden_states=True, use_cache=False).hidden_states
        indices = torch.arange(len(rows), device=model.device)
        states.append(torch.stack([layer[indices, last] for layer in layers], 1).cpu())
    return torch.cat(states)[order.argsort()].unflatten(0, (-1, 2))


def speed(args):
    pairs = SENTIMENT.fill(reviews(args))
    header("Model", "Sorted batches, s", "tellwhy, s", "Ratio", "Error")
    for name in args.models:
        loaded = load_model(name)
        for side in ("decoder", "encoder") if name == FLAN else ("auto",):
            expected, theirs = timed(read_sorted_batches, loaded, pairs, side)
            found, ours = read(loaded, pairs, side=side)
            error = f"{contrast_error(found.states[:, 0], expected):.0e}"
            title = name.split("/")[-1] + f", {side}" * (name == FLAN)
            row(title, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}x", error)


if __name__ == "__main__":
    speed(arguments(__doc__, rows=64, models=list(MODELS)))
