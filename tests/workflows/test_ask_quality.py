"""`ask` with the default entailment model, on model-written reviews of a hotel."""

import pytest

import tellwhy as tw

READERS = ["entailment", "similarity"]
# Each review, with the words that make it a complaint about noise.
NOISY = {
    "The bed was comfortable. Trams rattled past the window until two in the morning.": "Trams",
    "Breakfast was excellent, but the music from the bar kept us awake all night.": "music",
    "We could hear every word through the thin walls. The location is handy.": "hear",
    "I came for a conference. The air conditioner roared so loudly that I hardly slept.": "roared",
    "Builders started drilling next door at six every day. I will not be back.": "drilling",
    "Nice pool and friendly staff. Sadly our room was terribly noisy.": "noisy",
    "Doors slammed in the corridor all night long. Check-out was quick.": "slammed",
    "The view is lovely, although the traffic is deafening.": "deafening",
}
OTHERS = [
    "The room was wonderfully quiet, and we slept well.",
    "Not a sound at night. The pillows were perfect too.",
    "The receptionist was rude and lost our booking.",
    "There was mould in the shower, and the towels were stained.",
    "Far too expensive for such a tiny room.",
    "The eggs were cold and the coffee was undrinkable.",
    "We were charged twice for parking.",
    "The wifi dropped every few minutes, so I could not work.",
    "The mattress sagged, and my back still hurts.",
    "A short walk from the station and the old town.",
    "They left a cake in the room for my birthday.",
    "We enjoyed the pianist in the lounge.",
    "The lift was out of order for our whole stay.",
    "Our children loved the garden and the playground.",
    "I would happily stay here again.",
    "The heating did not work, and nobody came to fix it.",
]
REVIEWS = [*NOISY, *OTHERS]


@pytest.mark.parametrize(
    "question", ["Flag reviews that complain about noise", "Does the guest complain about noise?"]
)
def test_the_count_is_right_and_the_evidence_is_the_deciding_passage(question):
    table = tw.ask(REVIEWS, question, readers=READERS)
    is_yes = table["prediction"] == "yes"
    assert (is_yes != table["text"].isin(NOISY)).sum() <= 3
    assert table.attrs["verdict"] != "reliable"
    true_positives = table[is_yes & table["text"].isin(NOISY)]
    pairs = list(zip(true_positives["text"], true_positives["evidence"], strict=True))
    assert all(NOISY[text] in evidence for text, evidence in pairs)
    assert sum(evidence != text for text, evidence in pairs) >= len(pairs) / 2
    assert (table["evidence"][~is_yes] == "").all()


def test_a_complaint_about_one_thing_is_not_a_complaint_about_another():
    table = tw.ask(REVIEWS, "Does the guest complain about the food?", readers=READERS)
    assert table["text"][table["prediction"] == "yes"].tolist() == [OTHERS[5]]
