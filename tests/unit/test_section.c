/* A pipeline as the text of a plan, and an option as a caller of the library reads it. */
#include "plans/build.h"
#include "tests/unit/support.h"

static void values_keep_their_kind_in_yaml(void **state)
{
    static const char *const wanted[] = {
        "    stages:\n      - template: fx_pipelines.QuantizePipeline # ",
        "\n          max_error: 1.0e-05 # ",
        "\n          exclude: [\"*.b\", \"no\", \"\\\"\\U000000e9\", fc.w] # ",
        "\n          key_file: \"a #b\" # ",
    };
    fx_arena arena = {0};
    fx_error err = {0};
    fx_pipeline pipeline;
    (void)state;
    assert_int_equal(fx_pipeline_parse(&pipeline,
                                       "quantize:max_error=1e-5,exclude=*.b,exclude=no,"
                                       "exclude=\"\xc3\xa9,exclude=fc.w+encrypted:key_file=a #b",
                                       &arena, &err),
                     FX_OK);
    const char *section = fx_pipeline_section(&pipeline, &arena);
    for (size_t i = 0; i < FX_COUNT(wanted); i++)
        assert_non_null(strstr(section, wanted[i]));
    fx_arena_release(&arena);
}

static void a_hint_names_an_option_in_words(void **state)
{
    fx_error err = {0};
    (void)state;
    assert_int_equal(fx_out_of_memory(&err), FX_ERR_NOMEM);
    assert_string_equal(err.hint, "free some memory, or lower the threads option");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(values_keep_their_kind_in_yaml),
                                       cmocka_unit_test(a_hint_names_an_option_in_words)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
