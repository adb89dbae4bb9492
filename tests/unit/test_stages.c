/* Seeded properties of every registered stage. */
#include <math.h>

#include "core/model/cast.h"
#include "core/model/distance.h"
#include "tests/unit/support.h"

static const size_t sizes[] = {0,
                               1,
                               2,
                               33,
                               1023,
                               1024,
                               4099,
                               FX_CHUNK_VALUES - 1,
                               FX_CHUNK_VALUES,
                               FX_CHUNK_VALUES + 1,
                               2 * FX_CHUNK_VALUES - 1,
                               2 * FX_CHUNK_VALUES,
                               2 * FX_CHUNK_VALUES + 1};
static const fx_dtype quantizable[] = {FX_F16, FX_BF16, FX_F32, FX_F64};

typedef enum {
    GAUSSIAN,
    SPARSE,
    HEAVY_TAILED,
    OFFSET,
    CONSTANT,
    SPECIALS,
    RANDOM_BITS,
    PATTERN_COUNT
} pattern;

static double pattern_value(pattern kind, uint64_t *seed)
{
    static const double specials[] = {NAN, INFINITY, -INFINITY, 0, 65504, -3e38, 1e-40, 1e-300};
    double value = next_gaussian(seed);
    uint64_t dice = next_random(seed) % 100;
    switch (kind) {
    case SPARSE:
        return dice < 90 ? 0 : value;
    case HEAVY_TAILED:
        return value / next_gaussian(seed);
    case OFFSET:
        return 1 + value / 50;
    case CONSTANT:
        return 0.3;
    case SPECIALS:
        return dice < FX_COUNT(specials) ? specials[dice] : value;
    default:
        return value;
    }
}

/* Random bits include NaNs with every payload. For other dtypes, the bits are those of floats. */
static void *make_values(pattern kind, fx_dtype dtype, size_t count)
{
    size_t size = count * fx_dtype_size(dtype);
    uint8_t *values = allocate(size);
    uint64_t seed = count;
    if (!fx_dtype_is_float(dtype) || fx_dtype_size(dtype) == 1)
        dtype = FX_F32;
    fill_seeded(values, size, seed);
    for (size_t i = 0; kind != RANDOM_BITS && i < size / fx_dtype_size(dtype); i++) {
        double value = pattern_value(kind, &seed);
        float single = (float)value;
        fx_cast(values + i * fx_dtype_size(dtype), dtype,
                dtype == FX_F64 ? (void *)&value : &single, dtype == FX_F64 ? FX_F64 : FX_F32, 1);
    }
    return values;
}

static void check_exact(const char *spec, pattern kind, fx_dtype dtype, size_t count)
{
    void *values = make_values(kind, dtype, count),
         *decoded = round_trip(spec, values, dtype, count, NULL);
    if (memcmp(values, decoded, count * fx_dtype_size(dtype)) != 0)
        fail_msg("%s changed %zu %s of pattern %d", spec, count, fx_dtype_name(dtype), kind);
    free(values);
    free(decoded);
}

static void lossless_stages_restore_every_bit_of_every_dtype(void **state)
{
    (void)state;
    static const pattern kinds[] = {RANDOM_BITS, GAUSSIAN, SPARSE};
    for (const fx_stage *const *stage = fx_stages; *stage; stage++)
        for (int dtype = 0; !(*stage)->lossy && dtype < FX_DTYPE_COUNT; dtype++)
            for (size_t i = 0; i < FX_COUNT(sizes) && ((*stage)->codec || dtype == FX_F32); i++)
                for (size_t k = 0; k < FX_COUNT(kinds); k++)
                    if (sizes[i] < 5000 || k == i % FX_COUNT(kinds))
                        check_exact((*stage)->name, kinds[k], (fx_dtype)dtype, sizes[i]);
}

static void quantize_leaves_what_is_not_a_wide_float_exact(void **state)
{
    (void)state;
    for (int dtype = 0; dtype < FX_DTYPE_COUNT; dtype++)
        if (!fx_dtype_is_float((fx_dtype)dtype) || fx_dtype_size((fx_dtype)dtype) == 1)
            check_exact("quantize:bits=2+zstd+encrypted", GAUSSIAN, (fx_dtype)dtype, 5000);
}

/* Returns the difference, after checking what must stay exact. */
static fx_distance quantized(const char *spec, pattern kind, fx_dtype dtype, size_t count,
                             uint64_t *size)
{
    size_t width = fx_dtype_size(dtype);
    uint8_t *values = make_values(kind, dtype, count),
            *decoded = round_trip(spec, values, dtype, count, size);
    bool keeps_zero = !strstr(spec, "unbiased");
    for (size_t i = 0; i < count; i++) {
        long double before = fx_value_at(values, dtype, i), after = fx_value_at(decoded, dtype, i);
        if (!isfinite(before))
            assert_memory_equal(values + i * width, decoded + i * width, width);
        else
            require(isfinite(after) && (before != 0 || after == 0 || !keeps_zero));
    }
    fx_distance distance = fx_distance_of(values, dtype, decoded, dtype, count);
    free(values);
    free(decoded);
    return distance;
}

static void quantize_keeps_its_max_error(void **state)
{
    (void)state;
    static const double bounds[] = {1e-30, 1e-7, 3e-4, 0.01, 0.7, 1e4, 1e30};
    size_t turn = 0;
    for (size_t d = 0; d < FX_COUNT(quantizable); d++) {
        for (int kind = 0; kind < PATTERN_COUNT; kind++) {
            for (size_t b = 0; b < FX_COUNT(bounds); b++, turn++) {
                fx_label spec = fx_label_printf("quantize:min_size=0,max_error=%g%s", bounds[b],
                                                turn % 3 ? "" : ",unbiased");
                size_t count = turn % 4 ? 4099 : sizes[turn % FX_COUNT(sizes)];
                require(
                    quantized(spec.text, (pattern)kind, quantizable[d], count, NULL).max_error <=
                    bounds[b]);
            }
        }
    }
}

static void quantize_keeps_to_its_bits(void **state)
{
    (void)state;
    static const double rates[] = {1, 2.5, 4, 8, 12, 16};
    enum { COUNT = 50000 };
    for (size_t d = 0; d < FX_COUNT(quantizable); d++) {
        for (int kind = 0; kind < PATTERN_COUNT; kind++) {
            for (size_t r = 0; r < FX_COUNT(rates); r++) {
                uint64_t size;
                fx_label spec = fx_label_printf("quantize:bits=%g", rates[r]);
                quantized(spec.text, (pattern)kind, quantizable[d], COUNT, &size);
                if (kind < SPECIALS && 8.0 * (double)size / COUNT > rates[r] * 1.01)
                    fail_msg("%s took %g bits for pattern %d", spec.text,
                             8.0 * (double)size / COUNT, kind);
            }
        }
    }
}

static void quantize_is_near_the_best_uniform_quantizer(void **state)
{
    (void)state;
    static const struct {
        double bits, snr_db;
    } targets[] = {{1, 4.4}, {2, 9.7}, {4, 22.2}, {8, 46.3}, {12, 70.3}, {16, 94.3}};
    size_t count = 2 * FX_CHUNK_VALUES + 1;
    for (size_t i = 0; i < FX_COUNT(targets); i++) {
        uint64_t size;
        fx_distance d = quantized(fx_label_printf("quantize:bits=%g", targets[i].bits).text,
                                  GAUSSIAN, FX_F32, count, &size);
        assert_true(fabs(8.0 * (double)size / (double)count / targets[i].bits - 1) < 0.02);
        assert_true(fx_distance_snr(&d) >= targets[i].snr_db);
    }
    /* Values around 1 cost no more than the same values around 0. */
    fx_distance offset = quantized("quantize:bits=4", OFFSET, FX_F32, count, NULL);
    assert_true(10 * log10l((double)count / 2500 / offset.error_squares) >= 22.2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lossless_stages_restore_every_bit_of_every_dtype),
        cmocka_unit_test(quantize_leaves_what_is_not_a_wide_float_exact),
        cmocka_unit_test(quantize_keeps_its_max_error),
        cmocka_unit_test(quantize_keeps_to_its_bits),
        cmocka_unit_test(quantize_is_near_the_best_uniform_quantizer),
    };
    return cmocka_run_group_tests_name("stages", tests, enter_scratch_folder, leave_scratch_folder);
}
