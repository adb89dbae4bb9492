/* Key by key, in sorted order. */
#include "cli/plan/comparison.h"

typedef struct {
    fx_arena *arena;
    fx_buf path;
    size_t differences;
    const char *defaults_heading;
} differ;

static void print_side(differ *d, const fx_node *node, cli_style style, char sign)
{
    if (!node)
        return;
    cli_json json = {0};
    if (node->kind == FX_NODE_FLOAT || node->kind == FX_NODE_TIMESTAMP)
        cli_json_literal(&json, NULL, node->text);
    else
        cli_json_node(&json, NULL, node);
    cli_styled(stdout, style, "%c %s: %s\n", sign, cli_safe(fx_buf_text(&d->path)),
               cli_safe(fx_buf_text(&json.text)));
    d->path.failed |= json.text.failed;
    fx_buf_release(&json.text);
}

static void compare(differ *d, const fx_node *a, const fx_node *b);

static void compare_under(differ *d, const char *name, const fx_node *a, const fx_node *b)
{
    size_t size = d->path.size;
    fx_buf_printf(&d->path, "%s%s", size ? "." : "", name);
    compare(d, a, b);
    d->path.size = size;
}

static void compare_maps(differ *d, const fx_node *a, const fx_node *b)
{
    fx_entry **left = fx_node_sorted_entries(d->arena, a),
             **right = fx_node_sorted_entries(d->arena, b);
    d->path.failed |= !left || !right;
    for (size_t i = 0, j = 0; left && right && (i < a->count || j < b->count);) {
        int order = i == a->count   ? 1
                    : j == b->count ? -1
                                    : fx_node_compare_keys(left[i]->key, right[j]->key);
        compare_under(d, (order <= 0 ? left[i] : right[j])->key->text,
                      order <= 0 ? left[i]->value : NULL, order >= 0 ? right[j]->value : NULL);
        i += order <= 0;
        j += order >= 0;
    }
}

static void compare(differ *d, const fx_node *a, const fx_node *b)
{
    if (!a || !b || a->kind != b->kind || a->size != b->size ||
        memcmp(a->text, b->text, a->size) != 0) {
        if (d->defaults_heading && !fx_is_inherited(a) && !fx_is_inherited(b))
            return;
        if (!d->differences++ && d->defaults_heading)
            puts(d->defaults_heading);
        print_side(d, a, CLI_RED, '-');
        print_side(d, b, CLI_GREEN, '+');
    } else if (a->kind == FX_NODE_MAP) {
        compare_maps(d, a, b);
    } else {
        for (size_t i = 0; i < FX_MAX(a->count, b->count); i++)
            compare_under(d, fx_label_printf("%zu", i).text,
                          i < a->count ? a->entries[i].value : NULL,
                          i < b->count ? b->entries[i].value : NULL);
    }
}

fx_status cli_compare_plans(fx_plan *a, const fx_plan *b, const char *defaults_heading,
                            size_t *differences, fx_error *err)
{
    differ d = {.arena = &a->arena, .defaults_heading = defaults_heading};
    compare(&d, a->root, b->root);
    *differences = d.differences;
    fx_status st = fx_buf_check(&d.path, err);
    fx_buf_release(&d.path);
    return st;
}
