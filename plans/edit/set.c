/* Builds the tree that is wanted, and then finds the smallest edit of the text that gives it. */
#include <ctype.h>

#include "plans/edit/edit.h"

#include "core/base/limits.h"
#include "plans/plan.h"
#include "plans/yaml/outline.h"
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

/* On one line, as a person would, so that it reads the same in a block and within brackets.
 * Text is in `quote`, a character, if that is not 0; and else in quotes only if it needs them. */
static void spell_node(fx_buf *out, const fx_node *node, char quote)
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
            spell_node(out, node->entries[i].key, 0);
            fx_buf_puts(out, ": ");
        }
        spell_node(out, node->entries[i].value, 0);
    }
    fx_buf_puts(out, node->kind == FX_NODE_MAP ? "}" : "]");
}

typedef struct {
    fx_draft_file *draft;
    const char *key;
    const char *steps[FX_MAX_NESTING];
    size_t depth;
    size_t start, end; /* What `text` replaces. */
    fx_buf text;
    fx_error *err;
} change;

static fx_entry *entry_at(const fx_node *node, const char *step)
{
    if (!fx_node_is(node, FX_NODE_LIST)) {
        for (size_t i = 0; node && i < node->count; i++)
            if (fx_streq(node->entries[i].key->text, step))
                return &node->entries[i];
        return NULL;
    }
    double index;
    bool is_index = !step[strspn(step, "0123456789")] && fx_parse_number(step, &index);
    return is_index && index < (double)node->count ? &node->entries[(size_t)index] : NULL;
}

static fx_node *child(const fx_node *node, const char *step)
{
    const fx_entry *entry = entry_at(node, step);
    return entry ? entry->value : NULL;
}

/* A key that is there may hold dots itself. */
static fx_status split_key(change *c, const fx_node *node)
{
    for (const char *rest = c->key;; rest++) {
        size_t length = strcspn(rest, ".");
        for (size_t i = 0; fx_node_is(node, FX_NODE_MAP) && i < node->count; i++) {
            const fx_node *key = node->entries[i].key;
            if (key->size > length && strlen(key->text) == key->size &&
                fx_starts_with(rest, key->text) && strchr(".", rest[key->size]))
                length = key->size;
        }
        if (!length || c->depth == FX_COUNT(c->steps) ||
            !fx_utf8_valid((fx_span){(const uint8_t *)rest, length}))
            return fx_fail(c->err, FX_ERR_USAGE,
                           "'%s' is not a KEY, such as aggregator.settings.rounds_to_train",
                           c->key);
        const char *step = c->steps[c->depth++] = fx_arena_copy(&c->draft->arena, rest, length);
        if (!step)
            return fx_out_of_memory(c->err);
        node = child(node, step);
        if (!*(rest += length))
            return FX_OK;
    }
}

/* Makes `*value` a copy of `node` that has that value at the steps from `from` up to `to`. */
static fx_status graft(change *c, const fx_node *node, size_t from, size_t to, fx_node **value)
{
    if (from == to)
        return FX_OK;
    fx_arena *arena = &c->draft->arena;
    const char *step = c->steps[from];
    const fx_entry *old = entry_at(node, step);
    if (!old && !fx_node_is_null(node) && node->kind != FX_NODE_MAP)
        return fx_fail_with_hint(
            c->err, FX_ERR_DATA, FX_HINT("'%s plan print' shows the plan's keys", fx_program()),
            "'%s' is %s, and has no '%s'", c->steps[from - 1], fx_node_kind_name(node), step);
    FX_TRY(graft(c, old ? old->value : NULL, from + 1, to, value));

    fx_mark nowhere = {c->draft->source, 0, 0, 0};
    fx_node *copy = fx_node_new(arena, old ? node->kind : FX_NODE_MAP, nowhere);
    fx_node *key = fx_node_new_text(arena, step, nowhere);
    bool ok = copy && key;
    for (size_t i = 0; ok && node && i < node->count; i++)
        ok = fx_node_append(arena, copy, node->entries[i].key,
                            &node->entries[i] == old ? *value : node->entries[i].value);
    ok = ok && (old || fx_node_append(arena, copy, key, *value));
    *value = copy;
    return ok ? FX_OK : fx_out_of_memory(c->err);
}

static fx_status parse_value(change *c, const char *text, fx_node **value)
{
    fx_source *source = FX_NEW(&c->draft->arena, fx_source, 1);
    fx_yaml yaml = {0};
    if (!source)
        return fx_out_of_memory(c->err);
    source->path = "VALUE";
    fx_status st =
        fx_source_decode(source, fx_span_of(text), &c->draft->arena, &yaml.failed_at, c->err);
    if (st == FX_OK)
        st = fx_yaml_parse(&yaml, source, &c->draft->arena, c->err);
    if (st == FX_OK && yaml.rare_type.source)
        st = fx_fail_with_hint(c->err, FX_ERR_DATA, "leave the tag out",
                               "fx does not write such a tag");
    *value = yaml.root;
    return fx_wrap(c->err, st, "the value");
}

/* OpenFL merges defaults only so deep. To change a part of what lies deeper, the plan must have all
 * of it, so that becomes the value. */
static fx_status adopt_defaults(change *c, const fx_node *merged, fx_node **value)
{
    size_t merge_depth = c->depth > 1 && fx_streq(c->steps[1], "settings") ? 3 : 2;
    const fx_node *own = c->draft->yaml.root;
    for (size_t i = 0; i < merge_depth && i < c->depth; i++) {
        own = child(own, c->steps[i]);
        merged = child(merged, c->steps[i]);
    }
    if (own || !merged || c->depth <= merge_depth)
        return FX_OK;
    FX_TRY(graft(c, merged, merge_depth, c->depth, value));
    c->depth = merge_depth;
    return FX_OK;
}

static void spell_key(change *c, size_t step)
{
    const char *text = c->steps[step];
    spell_node(&c->text, &(fx_node){FX_NODE_TEXT, .text = text, .size = strlen(text)}, 0);
    fx_buf_puts(&c->text, ":");
}

static size_t line_end(const change *c, size_t at)
{
    return at + strcspn(c->draft->source->text + at, "\n");
}

static const fx_part *last_leaf(const fx_part *part)
{
    return part->count && !part->in_brackets ? last_leaf(&part->parts[part->count - 1]) : part;
}

/* Adds lines after `last`, a level for each step that is left. `wanted` is the map of the first. */
static void add_lines(change *c, const fx_part *last, size_t indent, size_t step,
                      const fx_node *wanted)
{
    const char *text = c->draft->source->text;
    c->start = line_end(c, last->end);
    /* The empty lines after a block can be part of its value. */
    while (last_leaf(last)->is_block && text[c->start] &&
           text[c->start + 1 + strspn(text + c->start + 1, " ")] == '\n')
        c->start = line_end(c, c->start + 1);
    c->end = c->start;
    for (; step < c->depth; indent += 2) {
        fx_buf_printf(&c->text, "\n%*s", (int)indent, "");
        spell_key(c, step);
        wanted = child(wanted, c->steps[step++]);
    }
    fx_buf_puts(&c->text, " ");
    spell_node(&c->text, wanted, 0);
}

static void add_entry(change *c, const fx_part *map, size_t step, const fx_node *wanted)
{
    if (!map->in_brackets) {
        add_lines(c, map, map->parts[0].column, step, wanted);
        return;
    }
    c->start = c->end = map->count ? map->parts[map->count - 1].end : map->end - 1;
    fx_buf_puts(&c->text, map->count ? ", " : "");
    spell_key(c, step);
    fx_buf_puts(&c->text, " ");
    spell_node(&c->text, child(wanted, c->steps[step]), 0);
}

/* `key` is NULL in a list. */
static void replace_part(change *c, const fx_part *key, const fx_part *part, const fx_node *wanted)
{
    const char *text = c->draft->source->text;
    c->start = part->start;
    c->end = part->end;
    /* A list may stand as far left as its key, and nothing else may. */
    if (key && part->column <= key->column && part->start < part->end)
        fx_buf_fill(&c->text, ' ', key->column + 2 - part->column);
    if (part->start == part->end && text[part->start - 1] != ' ')
        fx_buf_puts(&c->text, " ");
    if (part->anchor)
        fx_buf_printf(&c->text, "&%s ", part->anchor);
    char quote = text[part->start];
    if (part->start == part->end || (quote != '"' && quote != '\''))
        quote = '\0';
    spell_node(&c->text, wanted, quote);
}

/* What an alias leads to must not change, so the place gets a map of its own that takes in the
 * rest. */
static void override_alias(change *c, const fx_part *alias, size_t step, const fx_node *wanted)
{
    c->start = alias->start;
    c->end = alias->end;
    fx_buf_printf(&c->text, "{<<: *%s, ", alias->text);
    spell_key(c, step);
    fx_buf_puts(&c->text, " ");
    spell_node(&c->text, child(wanted, c->steps[step]), 0);
    fx_buf_puts(&c->text, "}");
}

/* Of repeated keys the last counts. */
static const fx_part *find_part(const fx_part *whole, const fx_node *node, const char *step)
{
    if (whole->kind == FX_PART_LIST) {
        /* The tree may lack the list: it knows a key that is written `on` as `true`. */
        const fx_entry *item = fx_node_is(node, FX_NODE_LIST) ? entry_at(node, step) : NULL;
        size_t index = item ? (size_t)(item - node->entries) : whole->count;
        return index < whole->count ? &whole->parts[index] : NULL;
    }
    for (size_t i = whole->count; i; i -= 2)
        if (fx_streq(whole->parts[i - 2].text, step) && whole->parts[i - 2].kind == FX_PART_SCALAR)
            return &whole->parts[i - 1];
    return NULL;
}

static void plan_edit(change *c, const fx_part *part, const fx_node *old, const fx_node *wanted)
{
    const fx_part *whole = NULL;
    size_t step = 0;
    for (const fx_part *next; step < c->depth && (next = find_part(part, old, c->steps[step]));
         step++) {
        whole = part;
        part = next;
        old = child(old, c->steps[step]);
        wanted = child(wanted, c->steps[step]);
    }
    const fx_part *key = whole && whole->kind == FX_PART_MAP ? part - 1 : NULL;
    bool goes_deeper = step < c->depth;
    if (goes_deeper && part->kind == FX_PART_MAP) {
        /* What a merge key brings in is overridden whole. */
        c->depth = child(old, c->steps[step]) ? step + 1 : c->depth;
        add_entry(c, part, step, wanted);
    } else if (goes_deeper && part->kind == FX_PART_ALIAS && fx_node_is(old, FX_NODE_MAP)) {
        override_alias(c, part, step, wanted);
    } else if (goes_deeper && key && !whole->in_brackets && part->start == part->end) {
        add_lines(c, part, key->column + 2, step, wanted);
    } else {
        replace_part(c, key, part, wanted);
    }
}

static bool same_value(const fx_node *a, const fx_node *b, fx_arena *arena)
{
    if (a == b)
        return true;
    if (a->kind != b->kind || a->count != b->count || a->size != b->size ||
        memcmp(a->text, b->text, a->size) != 0)
        return false;
    bool is_map = a->kind == FX_NODE_MAP;
    fx_entry **left = is_map ? fx_node_sorted_entries(arena, a) : NULL,
             **right = is_map ? fx_node_sorted_entries(arena, b) : NULL;
    for (size_t i = 0; i < a->count; i++) {
        const fx_entry *x = left ? left[i] : &a->entries[i], *y = right ? right[i] : &b->entries[i];
        if ((is_map && !same_value(x->key, y->key, arena)) ||
            !same_value(x->value, y->value, arena))
            return false;
    }
    return true;
}

static fx_status make_change(change *c, const fx_node *merged, const char *value)
{
    fx_draft_file *draft = c->draft;
    const fx_node *old = draft->yaml.root;
    fx_node *wanted;
    fx_part outline;
    FX_TRY(split_key(c, merged));
    FX_TRY(parse_value(c, value, &wanted));
    FX_TRY(adopt_defaults(c, merged, &wanted));
    FX_TRY(graft(c, old, 0, c->depth, &wanted));
    if (same_value(old, wanted, &draft->arena))
        return FX_OK;
    FX_TRY(fx_outline_read(&outline, draft->source, &draft->arena, c->err));
    plan_edit(c, &outline, old, wanted);
    const char *text = fx_buf_text(&c->text);
    FX_TRY(fx_buf_check(&c->text, c->err));

    FX_TRY(fx_draft_replace(draft, c->start, c->end, text, c->err));
    fx_status st = fx_draft_reread(draft, c->err);
    if (st == FX_ERR_NOMEM || (st == FX_OK && same_value(draft->yaml.root, wanted, &draft->arena)))
        return st;
    return fx_fail_with_hint(
        c->err, FX_ERR_DATA, "edit the plan by hand",
        strchr(draft->before->text, '*')
            ? "other values would change too, since they share an anchor with it"
            : "it is written in a form that fx cannot edit safely");
}

fx_status fx_draft_set(fx_draft_file *draft, const char *key, const char *value, fx_release release,
                       fx_error *err)
{
    change c = {.draft = draft, .key = key, .err = err};
    fx_plan plan = {.release = release, .shipped_defaults_only = true};
    fx_status st = fx_plan_parse(&plan, draft->source, err);
    st = st == FX_OK ? make_change(&c, plan.root, value) : fx_fail_at(err, st, plan.failed_at);
    fx_buf_release(&c.text);
    fx_plan_release(&plan);
    return st;
}
