from tellwhy.asking import languages

TEXTS = ["The soup was cold.", "Die Suppe war leider kalt.", "汤是冷的", ""]


def test_the_identifier_from_the_cache_is_the_same_and_a_damaged_one_is_replaced(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("TELLWHY_CACHE", str(tmp_path))
    unpacked, kept = (languages._load_identifier.__wrapped__() for _ in range(2))
    assert isinstance(kept.tk_nextmove, memoryview)
    assert list(map(kept.rank, TEXTS)) == list(map(unpacked.rank, TEXTS))
    (path,) = tmp_path.glob("models/*")
    path.write_bytes(path.read_bytes()[:1000])
    assert languages._load_identifier.__wrapped__().rank(TEXTS[1]) == unpacked.rank(TEXTS[1])
    assert path.stat().st_size > 1000


def test_a_few_english_words_do_not_make_a_text_english():
    texts = [
        "Das Paket ist nie angekommen, ich will mein Geld zurück. Sent from my iPhone",
        "We waren erg teleurgesteld, de kamer had geen raam en het ontbijt was koud.",
        "注文した商品がまだ届いていません。返金をお願いします。 Thank you very much",
        "The parcel never came and I would like my money back.",
    ]
    assert languages.detect_foreign_languages(texts) == ["de", "nl", "ja", None]
