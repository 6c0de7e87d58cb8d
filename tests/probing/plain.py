"""Slow, plain restatements that serve as oracles."""

import torch


@torch.no_grad()
def states(model, ids, position=-1):
    """[layer, width] of one sequence alone; for an encoder-decoder, in its encoder."""
    part = model.get_encoder() if model.config.is_encoder_decoder else model
    output = part(input_ids=torch.tensor([ids]), output_hidden_states=True)
    return torch.stack([layer[0, position] for layer in output.hidden_states])


def pair_states(model, tokenizer, pairs):
    return torch.stack(
        [torch.stack([states(model, tokenizer(text).input_ids) for text in pair]) for pair in pairs]
    )


def contrast_error(actual, expected):
    """The relative error of the centred x1 - x0, for states [row, answer, layer, width]."""
    actual, expected = (x[:, 1] - x[:, 0] for x in (actual.double(), expected.double()))
    actual, expected = actual - actual.mean(0), expected - expected.mean(0)
    return float((actual - expected).norm() / expected.norm())


def notebook_ccs(x0, x1, weight, bias, epochs, rate=1e-3, decay=0.01):
    """One restart of the recipe from a given start: its weight, bias and final loss."""
    x0, x1 = x0 - x0.mean(0), x1 - x1.mean(0)
    layer = torch.nn.Linear(x0.shape[1], 1)
    layer.load_state_dict({"weight": weight.view(1, -1), "bias": bias.view(1)})
    optimizer = torch.optim.AdamW(layer.parameters(), lr=rate, weight_decay=decay)

    def loss():
        p0, p1 = layer(x0).sigmoid(), layer(x1).sigmoid()
        return ((p0 + p1 - 1) ** 2).mean() + (torch.min(p0, p1) ** 2).mean()

    for _ in range(epochs):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    return layer.weight.detach()[0], layer.bias.detach()[0], loss().item()
