/* The cursor that cannot read past its bytes. */
#include "core/base/bytes.h"
#include "tests/unit/support.h"

#define OVER(literal) fx_cursor_over((fx_span){(const uint8_t *)(literal), sizeof(literal) - 1})

static void numbers_are_little_endian(void **state)
{
    (void)state;
    fx_cursor cursor = OVER("\x01\x02\x03\x04\x01\x00\x00\x00\x00\x00\x00\xff");
    assert_int_equal(fx_take_number(&cursor, 1), 1);
    assert_int_equal(fx_take_number(&cursor, 3), 0x040302);
    assert_false(fx_cursor_done(&cursor));
    assert_int_equal(fx_take_number(&cursor, 8), 0xff00000000000001);
    assert_true(fx_cursor_done(&cursor));
}

static void an_overrun_gives_nothing_and_is_remembered(void **state)
{
    (void)state;
    static const uint64_t too_much[] = {4, 1ULL << 32, UINT64_MAX};
    for (size_t i = 0; i < FX_COUNT(too_much); i++) {
        fx_cursor cursor = OVER("abc");
        assert_int_equal(fx_take(&cursor, too_much[i]).size, 0);
        assert_int_equal(fx_take_number(&cursor, 1), 0);
        fx_take(&cursor, 0);
        assert_false(fx_cursor_done(&cursor));
    }
}

static void varints_are_protobufs(void **state)
{
    (void)state;
    fx_cursor cursor = OVER("\x00\x7f\x96\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01");
    assert_int_equal(fx_take_varint(&cursor), 0);
    assert_int_equal(fx_take_varint(&cursor), 127);
    assert_int_equal(fx_take_varint(&cursor), 150);
    assert_int_equal(fx_take_varint(&cursor), UINT64_MAX);
    assert_true(fx_cursor_done(&cursor));
}

static void a_cut_or_endless_varint_is_an_overrun(void **state)
{
    (void)state;
    fx_cursor bad[] = {OVER(""), OVER("\x96"),
                       OVER("\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01")};
    for (size_t i = 0; i < FX_COUNT(bad); i++) {
        fx_take_varint(&bad[i]);
        assert_true(bad[i].overrun);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_little_endian),
        cmocka_unit_test(an_overrun_gives_nothing_and_is_remembered),
        cmocka_unit_test(varints_are_protobufs),
        cmocka_unit_test(a_cut_or_endless_varint_is_an_overrun),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
