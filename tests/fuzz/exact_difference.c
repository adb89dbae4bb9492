/* The target for chunks that are coded exactly against a base. */
#include "pipelines/coding/exact_difference.h"
#include "tests/fuzz/fuzz.h"

/* The base is made of the input too, so that the two can be alike. */
static uint8_t *base_from(fx_span bytes, size_t lag, size_t size)
{
    uint8_t *base = fuzz_allocate(size);
    for (size_t i = 0; bytes.size && i < size; i++)
        base[i] = bytes.data[(i + lag) % bytes.size];
    return base;
}

static void decode_anything(fx_span stored, fx_dtype dtype, size_t size, fx_scratch *scratch)
{
    uint8_t *base = base_from(stored, 0, size);
    fx_room values = {fuzz_allocate(size), 0, size};
    fx_error err = {0};
    fuzz_accepts(fx_exact_decode(stored, base, dtype, &values, scratch, &err), &err);
    fx_scratch_rewind_all(scratch);
    free(base);
    free(values.data);
}

static void round_trip(fx_span values, fx_dtype dtype, size_t lag, fx_scratch *scratch)
{
    uint8_t *base = base_from(values, lag, values.size);
    fx_room stored = {fuzz_allocate(values.size + 1), 0, values.size + 1};
    fx_room back = {fuzz_allocate(values.size), 0, values.size};
    fx_error err = {0};
    promise(fx_exact_encode(values, base, dtype, 1, &stored, scratch, &err) == FX_OK);
    promise(fx_exact_decode((fx_span){stored.data, stored.size}, base, dtype, &back, scratch,
                            &err) == FX_OK);
    promise(back.size == values.size && memcmp(back.data, values.data, values.size) == 0);
    free(base);
    free(stored.data);
    free(back.data);
}

/* The base's lag in values, a dtype, a count of two bytes, and then what is taken both as a stored
 * chunk and as values. */
void fuzz_exact(fx_span input)
{
    fx_cursor rest = fx_cursor_over(input);
    size_t lag = fx_take_number(&rest, 1);
    fx_dtype dtype = (fx_dtype)(fx_take_number(&rest, 1) % FX_DTYPE_COUNT);
    size_t count = fx_take_number(&rest, 2), width = fx_dtype_size(dtype);
    fx_scratch scratch = {0};

    decode_anything((fx_span){rest.data, rest.left}, dtype, count * width, &scratch);
    count = FX_MIN(rest.left / width, FX_CHUNK_VALUES);
    round_trip((fx_span){rest.data, count * width}, dtype, lag * width, &scratch);
    fx_scratch_release(&scratch);
}
