/* Casts to and from every float8 value, and at the edges of the integers. */
#include <math.h>

#include "core/model/cast.h"
#include "tests/unit/support.h"

static const struct {
    fx_dtype dtype;
    unsigned largest_code;
    double least, largest;
} float8s[] = {
    {FX_F8_E5M2, 0x7b, 0x1p-16, 57344},
    {FX_F8_E4M3, 0x7e, 0x1p-9, 448},
    {FX_F8_E5M2FNUZ, 0x7f, 0x1p-17, 57344},
    {FX_F8_E4M3FNUZ, 0x7f, 0x1p-10, 240},
};

static double value_of(fx_dtype dtype, unsigned code)
{
    return (double)fx_value_at(&(uint8_t){(uint8_t)code}, dtype, 0);
}

/* Nine at once take both the vector's way and the remainder's. */
static unsigned code_of(fx_dtype dtype, double value)
{
    double values[9];
    uint8_t codes[FX_COUNT(values)];
    for (size_t i = 0; i < FX_COUNT(values); i++)
        values[i] = value;
    assert_true(fx_cast(codes, dtype, values, FX_F64, FX_COUNT(values)));
    assert_memory_equal(codes, codes + 1, sizeof codes - 1);
    return codes[0];
}

static void each_float8_takes_the_values_nearest_to_it(void **state)
{
    (void)state;
    for (size_t i = 0; i < FX_COUNT(float8s); i++) {
        fx_dtype dtype = float8s[i].dtype;
        assert_true(value_of(dtype, 1) == float8s[i].least);
        assert_true(value_of(dtype, float8s[i].largest_code) == float8s[i].largest);
        for (unsigned code = 1; code <= float8s[i].largest_code; code++) {
            double value = value_of(dtype, code), tie = (value + value_of(dtype, code - 1)) / 2;
            assert_true(value_of(dtype, code | 0x80) == -value);
            assert_int_equal(code_of(dtype, value), code);
            assert_int_equal(code_of(dtype, -value), code | 0x80);
            assert_int_equal(code_of(dtype, tie), code & ~1U);
            assert_int_equal(code_of(dtype, nextafter(tie, 0)), code - 1);
            assert_int_equal(code_of(dtype, nextafter(tie, INFINITY)), code);
        }
        assert_true(value_of(dtype, code_of(dtype, -1e-300)) == 0);
        assert_true(isnan(value_of(dtype, code_of(dtype, NAN))));
        for (int power = 16; power < 130; power++) {
            double beyond = value_of(dtype, code_of(dtype, -ldexp(1, power)));
            assert_true(dtype == FX_F8_E5M2 ? beyond == -INFINITY : isnan(beyond));
        }
    }
    for (unsigned code = 0; code < 255; code++) {
        double value = ldexp(1, (int)code - 127);
        assert_true(value_of(FX_F8_E8M0, code) == value);
        assert_int_equal(code_of(FX_F8_E8M0, nextafter(1.5 * value, 0)), code);
        assert_int_equal(code_of(FX_F8_E8M0, 1.5 * value), code + 1);
    }
}

static void a_long_integer_is_rounded_once(void **state)
{
    (void)state;
    const int64_t tie = ((int64_t)1 << 60) + ((int64_t)1 << 36);
    float got[4];
    assert_true(fx_cast(got, FX_F32, (int64_t[]){tie, tie + 1, -tie, -tie - 1}, FX_I64, 4));
    const float want[] = {0x1p60F, 0x1.000002p60F, -0x1p60F, -0x1.000002p60F};
    assert_memory_equal(got, want, sizeof want);
}

static void an_integer_takes_only_what_it_can_hold(void **state)
{
    (void)state;
    uint64_t to;
    assert_true(fx_cast(&to, FX_I8, &(int64_t){-128}, FX_I64, 1));
    assert_false(fx_cast(&to, FX_I8, &(int64_t){-129}, FX_I64, 1));
    assert_false(fx_cast(&to, FX_U64, &(int8_t){-1}, FX_I8, 1));
    assert_false(fx_cast(&to, FX_I64, &(uint64_t){(uint64_t)1 << 63}, FX_U64, 1));
    assert_true(fx_cast(&to, FX_I64, &(double){-0x1p63}, FX_F64, 1));
    assert_false(fx_cast(&to, FX_I64, &(double){0x1p63}, FX_F64, 1));
    assert_false(fx_cast(&to, FX_U8, &(float){255.5F}, FX_F32, 1));
    assert_false(fx_cast(&to, FX_BOOL, &(float){NAN}, FX_F32, 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_float8_takes_the_values_nearest_to_it),
        cmocka_unit_test(a_long_integer_is_rounded_once),
        cmocka_unit_test(an_integer_takes_only_what_it_can_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
