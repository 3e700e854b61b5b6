import hpack
from hypothesis import given
from hypothesis import strategies as st

from tfclient._transport import hpack_cache

words = st.sampled_from([b"a", b"b", b"c" * 30, b"d" * 60])
header_lists = st.lists(
    st.tuples(words, words), min_size=1, max_size=hpack_cache.FIXED_HEADER_COUNT + 2
)


@given(st.lists(header_lists, min_size=1, max_size=4), st.data())
def test_cached_header_blocks_follow_the_changing_table(choices, data):
    pairs = [(hpack_cache.Encoder(), hpack.Decoder()), (hpack.Encoder(), hpack_cache.Decoder())]
    for _ in range(30):
        headers = data.draw(st.sampled_from(choices))
        size = data.draw(st.sampled_from([None] * 9 + [0, 100, 200, 4096]))
        for encoder, decoder in pairs:
            if size is not None and size != encoder.header_table_size:
                encoder.header_table_size = size
            assert list(decoder.decode(encoder.encode(headers), raw=True)) == headers
