/* Reading and writing YAML. The expected types and texts are PyYAML's. */
#include "core/base/limits.h"
#include "plans/yaml/dump.h"
#include "plans/yaml/read.h"
#include "tests/unit/support.h"

static fx_arena arena;
static fx_source source;
static fx_yaml document;

static fx_status parse(const char *text)
{
    fx_span bytes = {(const uint8_t *)text, strlen(text)};
    source = (fx_source){.path = "plan.yaml"};
    FX_TRY(fx_source_decode(&source, bytes, &arena, &document.failed_at, &test_error));
    return fx_yaml_parse(&document, &source, &arena, &test_error);
}

static int release(void **state)
{
    (void)state;
    fx_arena_release(&arena);
    return 0;
}

static void scalars_have_the_types_of_yaml_1_1(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        fx_node_kind kind;
        double number;
    } cases[] = {
        {"on", FX_NODE_BOOL, 1},      {"010", FX_NODE_INT, 8},
        {"1:30", FX_NODE_INT, 90},    {"-0x1_0", FX_NODE_INT, -16},
        {"1e-3", FX_NODE_TEXT, 0},    {"2.5e-1", FX_NODE_FLOAT, 0.25},
        {"'12'", FX_NODE_TEXT, 0},    {"~", FX_NODE_NULL, 0},
        {"!!str 1", FX_NODE_TEXT, 0}, {"2024-01-31", FX_NODE_TIMESTAMP, 0},
    };
    for (size_t i = 0; i < FX_COUNT(cases); i++) {
        assert_ok(parse(cases[i].text));
        if (document.root->kind != cases[i].kind || document.root->number != cases[i].number)
            fail_msg("%s is read as %s", cases[i].text, fx_node_kind_name(document.root));
    }
}

static void merges_and_repeated_keys_resolve_as_in_python(void **state)
{
    (void)state;
    assert_ok(parse("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}\n"
                    "d: 4\nd: [*a]\n"));
    assert_string_equal(fx_node_find(document.root, "c.x")->text, "3");
    assert_string_equal(fx_node_find(document.root, "c.y")->text, "1");
    assert_string_equal(fx_node_find(document.root, "c.z")->text, "2");
    assert_ptr_equal(fx_node_find(document.root, "d.0"), fx_node_get(document.root, "a"));
    assert_null(fx_node_find(document.root, "d.1"));
    assert_int_equal(document.duplicates.count, 1);
}

static void places_count_characters_however_the_file_was_saved(void **state)
{
    (void)state;
    assert_ok(parse("\ufeffa: 1\r\n\u00e9: word\r\n"));
    fx_mark at = fx_node_get(document.root, "\u00e9")->at;
    assert_true(source.had_bom);
    assert_int_equal(at.line, 2);
    assert_int_equal(at.column, 4);
    assert_int_equal(at.length, 4);
}

static void a_fault_has_a_cause_and_a_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a:\n\tb: 1\n", "tab character"},
        {"a: 1\nb: *c\n", "has no anchor"},
        {"a: 1\nb: &b [*b]\n", "refers to itself"},
        {"a: 1\nb: !!python/tuple [1]\n", "is not allowed"},
        {"a: 1\n---\nb: 2\n", "second YAML document"},
        {"a: 1\n<<: 2\n", "needs a mapping"},
    };
    for (size_t i = 0; i < FX_COUNT(cases); i++) {
        assert_int_equal(parse(cases[i][0]), FX_ERR_DATA);
        require(strstr(test_error.message, cases[i][1]));
        assert_int_equal(document.failed_at.line, 2);
    }
}

static void nesting_is_allowed_up_to_the_limit(void **state)
{
    (void)state;
    for (size_t depth = FX_MAX_NESTING; depth <= FX_MAX_NESTING + 1; depth++) {
        char text[2 * FX_MAX_NESTING + 3] = "";
        memset(text, '[', depth);
        memset(text + depth, ']', depth);
        assert_int_equal(parse(text), depth > FX_MAX_NESTING ? FX_ERR_DATA : FX_OK);
    }
}

static void a_dump_is_pyyamls(void **state)
{
    (void)state;
    static const char expected[] = "a: &id001\n- 8\n- 'on'\n- true\nb: *id001\nc: \"\\xE9\"\n"
                                   "d: {}\ne: null\n";
    fx_buf text = {0};
    assert_ok(parse("{e: ~, d: {}, c: \u00e9, b: &x [010, \"on\", on], a: *x}"));
    assert_ok(fx_yaml_dump(document.root, &text, &test_error));
    assert_string_equal(fx_arena_copy(&arena, text.data, text.size), expected);
    fx_buf_release(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scalars_have_the_types_of_yaml_1_1),
        cmocka_unit_test(merges_and_repeated_keys_resolve_as_in_python),
        cmocka_unit_test(places_count_characters_however_the_file_was_saved),
        cmocka_unit_test(a_fault_has_a_cause_and_a_line),
        cmocka_unit_test(nesting_is_allowed_up_to_the_limit),
        cmocka_unit_test(a_dump_is_pyyamls),
    };
    return cmocka_run_group_tests(tests, NULL, release);
}
