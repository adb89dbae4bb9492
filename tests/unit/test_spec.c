/* Reading and printing a SPEC. */
#include "tests/unit/support.h"

static void a_spec_is_printed_in_one_form_that_reads_back(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"zstd", "zstd"},
        {" quantize : bits = 4.50 + encrypted ", "quantize:bits=4.5+encrypted"},
        {"quantize:unbiased,bits=4", "quantize:bits=4,unbiased=true"},
        {"quantize:min_size=1e+3+encrypted", "quantize:min_size=1000+encrypted"},
        {"zstd:level=5+encrypted:key_file=a.key", "zstd:level=5+encrypted"},
        {"none+zstd", "zstd"},
    };
    fx_arena arena = {0};
    for (size_t i = 0; i < FX_COUNT(cases); i++) {
        for (size_t form = 0; form < 2; form++) {
            fx_pipeline pipeline;
            assert_ok(fx_pipeline_parse(&pipeline, cases[i][form], &arena, &test_error));
            assert_string_equal(fx_pipeline_spec(&pipeline).text, cases[i][1]);
        }
    }
    fx_arena_release(&arena);
}

static void a_bad_spec_is_a_usage_error_that_names_the_fault(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"zsdt", "'zsdt'"},
        {"zstd+", "''"},
        {"zstd:levle=3", "'levle'"},
        {"zstd:level", "'level' needs a value"},
        {"zstd:level=1,level=2", "'level' is given twice"},
        {"zstd:level=23", "level"},
        {"zstd:level=1.5", "level"},
        {"quantize:bits=nan", "bits"},
        {"quantize:bits=4,max_error=0.1", "max_error"},
        {"encrypted+quantize", "encrypt"},
    };
    fx_arena arena = {0};
    for (size_t i = 0; i < FX_COUNT(cases); i++) {
        fx_pipeline pipeline;
        fx_status st = fx_pipeline_parse(&pipeline, cases[i][0], &arena, &test_error);
        if (st != FX_ERR_USAGE || !strstr(test_error.message, cases[i][1]))
            fail_msg("%s: status %d, %s", cases[i][0], st, test_error.message);
    }
    fx_arena_release(&arena);
}

static void a_word_may_hold_a_specs_separators(void **state)
{
    (void)state;
    const char *const words[] = {"zstd", "level=5", "encrypted", "key_file=a,b+c:d=e", NULL};
    fx_arena arena = {0};
    fx_pipeline pipeline;
    assert_ok(fx_pipeline_parse_words(&pipeline, words, &arena, &test_error));
    assert_string_equal(fx_pipeline_name(&pipeline).text, "zstd+encrypted");
    assert_string_equal(fx_pipeline_value(&pipeline, "key_file")->texts[0], "a,b+c:d=e");
    fx_arena_release(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spec_is_printed_in_one_form_that_reads_back),
        cmocka_unit_test(a_bad_spec_is_a_usage_error_that_names_the_fault),
        cmocka_unit_test(a_word_may_hold_a_specs_separators),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
