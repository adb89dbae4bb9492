/* Holds the packed arithmetic to that of single words, at every width and at awkward counts. */
#include <sodium.h>

#include "pipelines/rounds/masks/packed.h"
#include "tests/unit/support.h"

enum { MOST = 200 };

static void check(size_t count, unsigned width)
{
    uint64_t words[2][MOST], got[MOST], low_bits = UINT64_MAX >> (64 - width);
    uint8_t ours[8 * MOST + 1], theirs[8 * MOST], first[8 * MOST];
    size_t size = fx_words_size(count, width), spare = 8 * size - count * width;
    randombytes_buf_deterministic(words, sizeof words, (uint8_t[32]){(uint8_t)width});
    words[0][1] = UINT64_MAX; /* A carry through the whole word. */
    words[1][1] = 1;
    ours[size] = 77;
    fx_words_pack(ours, words[0], count, width);
    fx_words_pack(theirs, words[1], count, width);
    memcpy(first, ours, size);
    theirs[size - 1] |= (uint8_t)(0xff00 >> spare); /* As in a stream. */

    fx_words_add(ours, theirs, count, width);
    fx_words_unpack(got, ours, count, width);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(got[i], (words[0][i] + words[1][i]) & low_bits);
    assert_int_equal(ours[size - 1] >> (8 - spare), 0);
    fx_words_subtract(ours, theirs, count, width);
    assert_memory_equal(ours, first, size);
    assert_int_equal(ours[size], 77);
}

static void sums_wrap_in_each_word(void **state)
{
    (void)state;
    static const size_t counts[] = {1, 2, 7, 63, 64, 65, MOST};
    for (unsigned width = 1; width <= 64; width++)
        for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
            check(counts[i], width);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(sums_wrap_in_each_word)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
