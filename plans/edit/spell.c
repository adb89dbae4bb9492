/* The result reads the same in a block and within brackets. */
#include "plans/edit/spell.h"

#include <ctype.h>

#include "plans/yaml/scalar.h"

static bool needs_no_quotes(const fx_node *node)
{
    const unsigned char *text = (const unsigned char *)node->text;
    for (size_t i = 0; i < node->size; i++)
        if (!isalnum(text[i]) && !(text[i] && strchr(i ? "_./-+ " : "_./", text[i])))
            return false;
    return node->size && text[node->size - 1] != ' ' && !fx_starts_with(node->text, "...") &&
           fx_scalar_kind(node->text) == FX_NODE_TEXT;
}

/* YAML takes some of these for line breaks, and refuses the others. */
static bool needs_escape(uint32_t point)
{
    return fx_is_control(point) || point == 0xfeff || (point >= 0xfffe && point <= 0xffff);
}

static void spell_text(fx_buf *out, const fx_node *node, char quote)
{
    fx_span text = {(const uint8_t *)node->text, node->size};
    if (!quote && needs_no_quotes(node)) {
        fx_buf_puts(out, node->text);
        return;
    }
    bool doubles = quote == '"';
    for (fx_cursor rest = fx_cursor_over(text); rest.left;)
        doubles |= needs_escape(fx_utf8_take(&rest));
    fx_buf_puts(out, doubles ? "\"" : "'");
    for (fx_cursor rest = fx_cursor_over(text); rest.left;) {
        uint32_t point = fx_utf8_take(&rest);
        if (doubles ? point == '"' || point == '\\' : point == '\'')
            fx_buf_puts(out, doubles ? "\\" : "'");
        if (needs_escape(point))
            fx_buf_printf(out, "\\u%04x", point);
        else
            fx_utf8_append(out, point);
    }
    fx_buf_puts(out, doubles ? "\"" : "'");
}

void fx_spell_node(fx_buf *out, const fx_node *node, char quote)
{
    if (node->kind == FX_NODE_TEXT) {
        spell_text(out, node, quote);
        return;
    }
    if (fx_node_is_scalar(node)) {
        fx_buf_puts(out, node->text);
        return;
    }
    fx_buf_puts(out, node->kind == FX_NODE_MAP ? "{" : "[");
    for (size_t i = 0; i < node->count; i++) {
        fx_buf_puts(out, i ? ", " : "");
        if (node->entries[i].key) {
            fx_spell_node(out, node->entries[i].key, 0);
            fx_buf_puts(out, ": ");
        }
        fx_spell_node(out, node->entries[i].value, 0);
    }
    fx_buf_puts(out, node->kind == FX_NODE_MAP ? "}" : "]");
}
