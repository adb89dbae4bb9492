/* Chunks coded against a base come back bit for bit, and are never larger than without it. */
#include "pipelines/coding/exact_difference.h"
#include "tests/unit/support.h"

enum { FIRST_FORM = 4, FLOAT_STEPS = 7, FORM_COUNT };

typedef enum { NUDGED, ANY_LENGTH, FEW_CHANGED, WIDENED, UNRELATED, CHANGE_KINDS } change_kind;

/* The base is random bits, so it has NaNs with payloads, subnormals and both signs. */
static void make_pair(change_kind kind, size_t count, size_t width, uint8_t *base, uint8_t *values)
{
    uint64_t seed = count + kind;
    for (size_t i = 0; i < count; i++) {
        uint64_t old = next_random(&seed), noise = next_random(&seed), value = noise;
        if (kind == NUDGED || kind == WIDENED)
            value = old + noise % 9 - 4;
        else if (kind == ANY_LENGTH)
            value = old - (noise >> (64 - 1 - next_random(&seed) % (8 * width)));
        else if (kind == FEW_CHANGED)
            value = i % 1000 ? old : old ^ (uint64_t)1 << (8 * width - 1) % 64;
        size_t shift = kind == WIDENED ? 4 * width : 0;
        fx_store_value(base + i * width, old << shift, width);
        fx_store_value(values + i * width, value << shift, width);
    }
}

/* Returns the form. */
static unsigned check_chunk(fx_span values, const uint8_t *base, fx_dtype dtype)
{
    fx_scratch scratch = {0};
    fx_room stored = {allocate(values.size + 1), 0, values.size + 1}, whole = stored;
    fx_room back = {allocate(values.size), 0, values.size};
    assert_ok(fx_exact_encode(values, NULL, dtype, 1, &whole, &scratch, &test_error));
    assert_ok(fx_exact_encode(values, base, dtype, 1, &stored, &scratch, &test_error));
    assert_true(stored.size <= whole.size);
    assert_ok(fx_exact_decode((fx_span){stored.data, stored.size}, base, dtype, &back, &scratch,
                              &test_error));
    assert_int_equal(back.size, values.size);
    assert_memory_equal(back.data, values.data, values.size);

    unsigned form = stored.data[0];
    if (form >= FIRST_FORM) {
        fx_span all = {stored.data, stored.size}, cut = {stored.data, stored.size - 1};
        assert_int_equal(fx_exact_decode(all, NULL, dtype, &back, &scratch, &test_error),
                         FX_ERR_DATA);
        assert_int_equal(fx_exact_decode(cut, base, dtype, &back, &scratch, &test_error),
                         FX_ERR_DATA);
    }
    fx_scratch_release(&scratch);
    free(stored.data);
    free(back.data);
    return form;
}

static void every_dtype_comes_back_in_every_form(void **state)
{
    (void)state;
    static const size_t counts[] = {0, 1, 2, 7, 16, 33, 255, 4095, 4097, 32769};
    for (fx_dtype dtype = 0; dtype < FX_DTYPE_COUNT; dtype++) {
        size_t width = fx_dtype_size(dtype) / (fx_dtype_is_complex(dtype) ? 2 : 1);
        bool seen[FORM_COUNT] = {false};
        for (size_t i = 0; i < FX_COUNT(counts); i++) {
            size_t size = counts[i] * fx_dtype_size(dtype);
            uint8_t *base = allocate(size), *values = allocate(size);
            for (change_kind kind = 0; kind < CHANGE_KINDS; kind++) {
                make_pair(kind, size / width, width, base, values);
                seen[check_chunk((fx_span){values, size}, base, dtype)] = true;
            }
            free(base);
            free(values);
        }
        for (unsigned form = FIRST_FORM; form < FLOAT_STEPS; form++)
            assert_true(seen[form]);
        assert_int_equal(seen[FLOAT_STEPS], dtype == FX_F16 || dtype == FX_BF16 || dtype == FX_F32);
    }
}

static void zeros_and_nans_keep_their_bits(void **state)
{
    (void)state;
    const uint32_t base[] = {0, 0x80000000, 0x7fc00001, 0xffffffff, 0x7f800000, 1, 0x7fffffff};
    const uint32_t values[] = {0x80000000, 0, 0x7fc00002, 0xfffffffe, 0x7f800001, 0x80000001, ~0U};
    assert_true(check_chunk((fx_span){(const uint8_t *)values, sizeof values},
                            (const uint8_t *)base, FX_F32) >= FIRST_FORM);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_dtype_comes_back_in_every_form),
                                       cmocka_unit_test(zeros_and_nans_keep_their_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
