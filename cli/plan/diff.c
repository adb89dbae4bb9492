/* `fx plan diff`. */
#include "cli/command.h"
#include "cli/plan/plan.h"
#include "plans/hash.h"

typedef struct {
    fx_arena *arena;
    fx_buf path;
    size_t differences;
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
        d->differences++;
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

static fx_status diff(cli_session *session, fx_plan *other, differ *d, fx_error *err)
{
    fx_plan *plan = &session->plan;
    FX_TRY(cli_merge_plan_defaults(session, session->args.operands.items[0], plan, err));
    other->release = plan->release;
    FX_TRY(cli_merge_plan_defaults(session, session->args.operands.items[1], other, err));
    compare(d, plan->root, other->root);
    FX_TRY(fx_buf_check(&d->path, err));

    fx_label hash, other_hash;
    if (!d->differences && fx_plan_hash(plan, &hash, err) == FX_OK &&
        fx_plan_hash(other, &other_hash, err) == FX_OK && !fx_streq(hash.text, other_hash.text)) {
        puts("The values are the same, but the plans use anchors differently, and so their hashes "
             "differ.");
        d->differences++;
    }
    if (!d->differences && !cli_is_quiet())
        puts("The merged plans are the same.");
    return d->differences ? cli_already_reported(err, FX_ERR_DATA) : FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    fx_plan other = {0};
    differ d = {.arena = &session->arena};
    fx_status st = diff(session, &other, &d, err);
    fx_buf_release(&d.path);
    fx_plan_release(&other);
    return st;
}

const cli_command cmd_plan_diff = {
    .group = "plan",
    .verb = "diff",
    .usage = "A B [--openfl VERSION]",
    .summary = "compare two plans, key by key",
    .description = "Merges both plans with the same release's defaults, and prints each value that "
                   "differs: '-' for A and '+' for B. Exits with 1 if any does.",
    .examples = "fx plan diff . /mnt/site-b/workspace\n",
    .options = (const cli_option *const[]){&opt_openfl, NULL},
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
