import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.documents import Document


@given(st.lists(st.sampled_from(["a", "A ", "b", "c", "d", ""]), min_size=1), st.data())
def test_one_index_leads_from_each_row_to_its_text(row_texts, data):
    answerable = [text for text in dict.fromkeys(row_texts) if text]
    pool = [text for text in answerable if data.draw(st.booleans())]
    unused = dict.fromkeys(["row_numbers", "audit_permutation", "group_ids"])
    dataset = TextDataset.from_rows(
        [Document(text, text) for text in row_texts], pool, answerable, embeddings=pool, **unused
    )
    assert dataset.row_texts == row_texts and len(dataset) == len(set(row_texts))
    assert dataset.texts[: dataset.pool_size] == pool
    assert set(dataset.texts[: dataset.answerable_count]) == set(answerable)
    assert dataset.first_rows.tolist() == [row_texts.index(text) for text in dataset.texts]
    distinct = dataset.get_texts(dataset.drop_duplicates(np.arange(len(dataset))))
    assert sorted(t.lower().strip() for t in distinct) == sorted(
        {t.lower().strip() for t in row_texts}
    )
