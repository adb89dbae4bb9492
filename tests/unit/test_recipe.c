/* Recipes, and the chains that are made with them. */
#include "pipelines/chain.h"
#include "tests/unit/support.h"

static fx_status parse(fx_recipe *recipe, const char *bytes, size_t size)
{
    return fx_recipe_parse(recipe, (fx_span){(const uint8_t *)bytes, size}, &test_error);
}

/* zstd, version 1, level 9.0, an unknown setting, and a header; then encrypted. */
static const char sample[] = "\1\1\2"
                             "\0\0\0\0\0\0\0\x22\x40"
                             "\x63\0\0\0\0\0\0\0\0"
                             "\2\0hi"
                             "\3\1\0\0\0";
enum { FIRST_STAGE = 25 };

static void a_recipe_reads_as_specified(void **state)
{
    (void)state;
    fx_recipe recipe;
    assert_ok(parse(&recipe, sample, sizeof sample - 1));
    assert_true(fx_streq(fx_pipeline_spec(&recipe.pipeline).text, "zstd:level=9+encrypted"));
    assert_true(fx_span_equal(recipe.headers[0], fx_span_of("hi")));
    for (size_t size = 0; size < sizeof sample - 1; size++)
        assert_int_equal(parse(&recipe, sample, size), size == FIRST_STAGE ? FX_OK : FX_ERR_DATA);
}

static void a_later_stage_or_version_asks_for_an_upgrade(void **state)
{
    (void)state;
    static const char *const later[] = {"\x7f\1\0\0\0", "\1\x7f\0\0\0"};
    for (size_t i = 0; i < FX_COUNT(later); i++) {
        assert_int_equal(parse(&(fx_recipe){0}, later[i], 5), FX_ERR_DATA);
        assert_string_equal(test_error.hint, "upgrade fx");
    }
}

static fx_status encrypt(const fx_chain *chain, const fx_model *model, uint32_t position,
                         uint64_t index)
{
    uint8_t stored[1 + FX_MAX_STEPS * FX_CODEC_GROWTH];
    fx_scratch scratch = {0};
    fx_coding coding = {
        .tensor = model->tensors, .position = position, .index = index, .scratch = &scratch};
    fx_status st = fx_chain_forward(chain, coding, fx_span_of("x"),
                                    &(fx_room){stored, 0, sizeof stored}, &test_error);
    fx_scratch_release(&scratch);
    return st;
}

static void no_nonce_is_used_twice(void **state)
{
    (void)state;
    fx_arena arena = {0};
    fx_buf bytes = {0};
    fx_keyring keys = {.files = (const char *const[]){"test.key"}, .file_count = 1};
    fx_model *model = model_over("x", FX_U8, 1);
    fx_codec_env env = {&keys, &(fx_context){0}, .model = model};
    fx_pipeline pipeline;
    fx_recipe recipe;
    fx_chain *writer, *reader;
    assert_ok(fx_model_add(model, &(fx_tensor){.name = "second"}, &test_error));
    assert_ok(fx_keyring_load(&keys, env.ctx, &test_error));
    assert_ok(fx_pipeline_parse(&pipeline, "encrypted", &arena, &test_error));
    assert_ok(fx_chain_begin(&writer, &pipeline, &env, &bytes, &test_error));

    assert_ok(encrypt(writer, model, 0, 0));
    assert_int_equal(encrypt(writer, model, 0, 0), FX_ERR_USAGE);
    assert_int_equal(encrypt(writer, model, 0, 1), FX_ERR_USAGE);
    assert_int_equal(encrypt(writer, model, 9, 0), FX_ERR_USAGE);
    assert_ok(encrypt(writer, model, 1, 0));

    /* A key that was read from a file has been used, and encrypts nothing more. */
    assert_ok(fx_recipe_parse(&recipe, fx_buf_span(&bytes), &test_error));
    assert_ok(fx_chain_resume(&reader, &recipe, &env, &test_error));
    assert_int_equal(encrypt(reader, model, 0, 0), FX_ERR_USAGE);

    fx_chain_drop(writer);
    fx_chain_drop(reader);
    fx_model_free(model);
    fx_keyring_release(&keys);
    fx_buf_release(&bytes);
    fx_arena_release(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recipe_reads_as_specified),
        cmocka_unit_test(a_later_stage_or_version_asks_for_an_upgrade),
        cmocka_unit_test(no_nonce_is_used_twice),
    };
    return cmocka_run_group_tests_name("recipe", tests, enter_scratch_folder, leave_scratch_folder);
}
