/* Prints a pipeline as YAML, with comments from the tables of its stages. */

#include <ctype.h>

#include "plans/build.h"
#include "plans/yaml/scalar.h"

static bool needs_no_quotes(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_./-", *at))
            return false;
    return text[0] != '-' && fx_scalar_kind(text) == FX_NODE_TEXT;
}

static void put_text(fx_buf *out, const char *text)
{
    if (needs_no_quotes(text)) {
        fx_buf_puts(out, text);
        return;
    }
    fx_buf_puts(out, "\"");
    for (fx_cursor rest = fx_cursor_over(fx_span_of(text)); rest.left;) {
        uint32_t point = fx_utf8_take(&rest);
        if (point < ' ' || point > '~')
            fx_buf_printf(out, "\\U%08x", point);
        else
            fx_buf_printf(out, "%s%c", point == '"' || point == '\\' ? "\\" : "", (int)point);
    }
    fx_buf_puts(out, "\"");
}

static void put_number(fx_buf *out, const fx_setting *setting, double number)
{
    fx_label label = fx_setting_label(setting, number);
    if (fx_scalar_kind(label.text) == FX_NODE_TEXT)
        label = fx_scalar_spell_float(number);
    fx_buf_puts(out, label.text);
}

static void put_value(fx_buf *out, const fx_setting *setting, const fx_value *value)
{
    if (setting->type == FX_SETTING_LIST) {
        fx_buf_puts(out, "[");
        for (size_t i = 0; i < value->text_count; i++) {
            fx_buf_puts(out, i ? ", " : "");
            put_text(out, value->texts[i]);
        }
        fx_buf_puts(out, "]");
    } else if (setting->type == FX_SETTING_TEXT) {
        put_text(out, value->texts[0]);
    } else {
        put_number(out, setting, value->number);
    }
}

/* `lead` starts the first line, and the other lines are indented to match. */
static void put_step(fx_buf *out, const char *lead, const fx_step *step)
{
    const fx_stage *stage = step->stage;
    int indent = (int)strlen(lead);
    fx_buf_printf(out, "%stemplate: %s # %s\n", lead, fx_stage_template(stage).text,
                  stage->summary);
    for (size_t i = 0, written = 0; i < stage->setting_count; i++) {
        const fx_setting *setting = &stage->settings[i];
        if (!step->values[i].given)
            continue;
        if (written++ == 0)
            fx_buf_printf(out, "%*ssettings:\n", indent, "");
        fx_buf_printf(out, "%*s  %s: ", indent, "", setting->name);
        put_value(out, setting, &step->values[i]);
        fx_buf_printf(out, " # %s\n", setting->help);
    }
}

const char *fx_pipeline_section(const fx_pipeline *pipeline, fx_arena *arena)
{
    fx_buf out = {0};
    bool is_chain = pipeline->count > 1;
    if (fx_pipeline_encrypts(pipeline))
        fx_buf_puts(&out, "# Every site needs a copy of the key.\n");
    fx_buf_puts(&out, FX_PIPELINE_SECTION ":\n");
    if (is_chain)
        fx_buf_puts(&out, "  template: " FX_CHAIN_TEMPLATE "\n  settings:\n    stages:\n");
    for (size_t i = 0; i < pipeline->count; i++)
        put_step(&out, is_chain ? "      - " : "  ", &pipeline->steps[i]);

    const char *text = fx_buf_text(&out);
    text = out.failed ? NULL : fx_arena_strdup(arena, text);
    fx_buf_release(&out);
    return text;
}
