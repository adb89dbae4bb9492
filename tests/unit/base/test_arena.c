/* The arena. */
#include <stdalign.h>

#include "core/base/arena.h"
#include "tests/unit/support.h"

static void allocations_are_zeroed_aligned_and_apart(void **state)
{
    (void)state;
    static const size_t sizes[] = {0, 1, 15, 16, 17, 8191, 8193, 3, 16383, 16385, 1, 100001, 5};
    uint8_t *pieces[FX_COUNT(sizes)];
    fx_arena arena = {0};
    for (size_t i = 0; i < FX_COUNT(sizes); i++) {
        pieces[i] = fx_arena_alloc(&arena, sizes[i], 1);
        require(pieces[i] && (uintptr_t)pieces[i] % alignof(max_align_t) == 0);
        for (size_t j = 0; j < sizes[i]; j++)
            assert_int_equal(pieces[i][j], 0);
        memset(pieces[i], (int)i + 1, sizes[i]);
    }
    for (size_t i = 0; i < FX_COUNT(sizes); i++)
        for (size_t j = 0; j < sizes[i]; j++)
            assert_int_equal(pieces[i][j], i + 1);
    fx_arena_release(&arena);
    assert_null(arena.blocks);
}

static void a_size_that_overflows_is_refused(void **state)
{
    (void)state;
    fx_arena arena = {0};
    assert_null(fx_arena_alloc(&arena, SIZE_MAX / 8 + 2, 8));
    assert_null(fx_arena_alloc(&arena, SIZE_MAX - 8, 1));
    fx_arena_release(&arena);
}

static void copies_and_texts_end_with_a_nul(void **state)
{
    (void)state;
    fx_arena arena = {0};
    assert_string_equal(fx_arena_copy(&arena, "abcdef", 3), "abc");
    assert_string_equal(fx_arena_copy(&arena, NULL, 0), "");
    const char *wide = fx_arena_printf(&arena, "%20000d", 42);
    require(wide);
    assert_string_equal(wide + 19997, " 42");
    fx_arena_release(&arena);
}

static void a_growing_array_keeps_its_items(void **state)
{
    (void)state;
    enum { COUNT = 5000 };
    fx_arena arena = {0};
    size_t *items = NULL;
    for (size_t i = 0; i < COUNT; i++) {
        items = fx_arena_grow(&arena, items, i, sizeof *items);
        require(items && fx_arena_strdup(&arena, "a neighbour"));
        items[i] = 3 * i;
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(items[i], 3 * i);
    fx_arena_release(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allocations_are_zeroed_aligned_and_apart),
        cmocka_unit_test(a_size_that_overflows_is_refused),
        cmocka_unit_test(copies_and_texts_end_with_a_nul),
        cmocka_unit_test(a_growing_array_keeps_its_items),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
