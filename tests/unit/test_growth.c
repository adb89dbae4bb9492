/* Room to grow, shown with stages that exist only here: this table replaces the library's. */
#include "pipelines/pbuf/unpack.h"
#include "tests/unit/support.h"

enum { MASK, HEADER_SIZE, COUNT = 100 };

#define FILLER(name)                                            \
    {                                                           \
        name, FX_SETTING_NUMBER, -1, 1, 0, "", .recorded = true \
    }

static const fx_setting settings[FX_MAX_SETTINGS] = {
    [MASK] = {"mask", FX_SETTING_BOOLEAN, 0, 1, 0, .help = ""},
    [HEADER_SIZE] = {"header_size", FX_SETTING_INTEGER, 0, 1e6, 0, .help = ""},
    FILLER("third"),
    FILLER("fourth"),
    FILLER("fifth"),
    FILLER("sixth"),
    FILLER("seventh"),
    FILLER("eighth"),
    FILLER("ninth"),
    FILLER("tenth"),
    FILLER("eleventh"),
    FILLER("twelfth")};

static fx_status begin(const fx_step *step, const fx_codec_env *env, fx_buf *header, void **state,
                       fx_error *err)
{
    (void)env, (void)state, (void)err;
    fx_buf_fill(header, 0, (size_t)step->values[HEADER_SIZE].number);
    return FX_OK;
}

/* Nothing in a chunk tells the two versions apart. */
static fx_status copy_or_invert(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    if (coding->format_version != 1 || in.size > out->capacity)
        return fx_reject(err, "unexpected chunk");
    for (out->size = 0; out->size < in.size; out->size++)
        out->data[out->size] =
            coding->version == 2 ? (uint8_t)~in.data[out->size] : in.data[out->size];
    return FX_OK;
}

#define CODEC(number)                                                           \
    {                                                                           \
        .id = (number), .newest_version = 2, .order = (number), .begin = begin, \
        .forward = copy_or_invert, .backward = copy_or_invert                   \
    }
#define STAGE(text, number)                                                                   \
    &(const fx_stage)                                                                         \
    {                                                                                         \
        .name = (text), .class_name = (text), FX_SETTINGS(settings), .codec = &codecs[number] \
    }

static fx_codec codecs[] = {CODEC(101), CODEC(102), CODEC(103), CODEC(104), CODEC(105)};
const fx_stage *const fx_stages[] = {STAGE("a", 0), STAGE("b", 1), STAGE("c", 2),
                                     STAGE("d", 3), STAGE("e", 4), NULL};

static fx_status open_trip(unsigned *version, uint8_t values[static COUNT])
{
    fx_model *model = NULL;
    fx_status st = fx_model_open(&model, "trip.pbuf", &(fx_read_options){.ctx = &(fx_context){0}},
                                 &test_error);
    *version = st == FX_OK ? fx_packing_of(model)->recipe.versions[0] : 0;
    fx_scratch scratch = {0};
    if (st == FX_OK)
        st = fx_model_read_first_chunk(model, model->tensors, values, &scratch, &test_error);
    fx_scratch_release(&scratch);
    fx_model_free(model);
    return st;
}

static void check_round_trip(const char *spec)
{
    uint8_t values[COUNT];
    fill_seeded(values, sizeof values, 1);
    void *decoded = round_trip(spec, values, FX_U8, COUNT, NULL);
    assert_memory_equal(decoded, values, sizeof values);
    free(decoded);
}

static void the_newest_version_is_written_and_an_older_one_reaches_backward(void **state)
{
    (void)state;
    uint8_t values[COUNT], decoded[COUNT];
    fill_seeded(values, sizeof values, 1);
    for (unsigned written = 1, version; written <= 2; written++) {
        codecs[0].newest_version = (uint8_t)written;
        check_round_trip("a");
        codecs[0].newest_version = 2;
        assert_ok(open_trip(&version, decoded));
        assert_int_equal(version, written);
        assert_memory_equal(decoded, values, sizeof values);

        codecs[0].newest_version = 1; /* As in a release before the second version. */
        assert_int_equal(open_trip(&version, decoded), written == 1 ? FX_OK : FX_ERR_DATA);
        codecs[0].newest_version = 2;
    }
    assert_non_null(strstr(test_error.message, "needs 'a' version 2"));
}

static void a_chain_that_is_too_long_is_refused(void **state)
{
    (void)state;
    check_round_trip("a+b:mask+c+d");
    fx_buf bytes = {0};
    for (const fx_stage *const *stage = fx_stages; *stage; stage++)
        assert_ok(fx_recipe_append(&bytes, &(fx_step){.stage = *stage}, 1, (fx_span){0}, false,
                                   &test_error));
    assert_int_equal(fx_recipe_parse(&(fx_recipe){0}, fx_buf_span(&bytes), &test_error),
                     FX_ERR_DATA);
    assert_non_null(strstr(test_error.message, "limit of 4 stages"));
    fx_buf_release(&bytes);
}

static void a_header_that_a_reader_would_refuse_is_not_written(void **state)
{
    (void)state;
    check_round_trip("a:header_size=65000");
    static const char *const specs[] = {"a:header_size=65536",
                                        "a:header_size=40000+b:header_size=40000"};
    fx_model *model = model_over("", FX_U8, 1);
    for (size_t i = 0; i < FX_COUNT(specs); i++) {
        uint64_t size;
        assert_int_equal(try_pack(model, specs[i], "long.pbuf", &size), FX_ERR_DATA);
        assert_non_null(strstr(test_error.message, "limit"));
    }
    fx_model_free(model);
}

static void the_longest_spec_prints_whole(void **state)
{
    (void)state;
    fx_arena arena = {0};
    fx_pipeline pipeline;
    fx_line spec = {""};
    for (size_t step = 0; step < FX_MAX_STEPS; step++) {
        fx_line_add(&spec, "+", "%s:mask=true", fx_stages[step]->name);
        for (size_t i = HEADER_SIZE + 1; i < FX_MAX_SETTINGS; i++)
            fx_line_add(&spec, ",", "%s=-1.2345678901234568e-300", settings[i].name);
    }
    assert_true(strlen(spec.text) > 1200 && fx_ends_with(spec.text, "e-300"));
    assert_ok(fx_pipeline_parse(&pipeline, spec.text, &arena, &test_error));
    fx_line printed = fx_pipeline_spec(&pipeline);
    assert_string_equal(printed.text, spec.text);
    fx_arena_release(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_newest_version_is_written_and_an_older_one_reaches_backward),
        cmocka_unit_test(a_chain_that_is_too_long_is_refused),
        cmocka_unit_test(a_header_that_a_reader_would_refuse_is_not_written),
        cmocka_unit_test(the_longest_spec_prints_whole),
    };
    return cmocka_run_group_tests_name("growth", tests, enter_scratch_folder, leave_scratch_folder);
}
