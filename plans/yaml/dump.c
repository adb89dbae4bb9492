/* Block style, sorted keys, lines folded after column 80. libyaml's emitter folds and quotes in
 * other places than PyYAML's, so it cannot be used. */
#include "plans/yaml/dump.h"

#include "plans/yaml/scalar.h"

enum { WIDTH = 80, STEP = 2, LONGEST_SIMPLE_KEY = 127 };

typedef struct {
    fx_buf *out;
    fx_arena arena;
    size_t column;
    bool after_space; /* No space is needed before the next token. */
    bool in_margin;   /* The line has only indentation and indicators so far. */
    unsigned anchors;
} emitter;

static void put(emitter *e, const char *text, size_t size)
{
    fx_buf_append(e->out, text, size);
    e->column += size;
}

static void put_token(emitter *e, const char *token, bool needs_space, bool keeps_margin)
{
    put(e, " ", needs_space && !e->after_space);
    put(e, token, strlen(token));
    e->after_space = false;
    e->in_margin &= keeps_margin;
}

static void put_newline(emitter *e)
{
    fx_buf_puts(e->out, "\n");
    e->column = 0;
    e->after_space = e->in_margin = true;
}

static void put_indent(emitter *e, size_t indent)
{
    if (!e->in_margin || e->column > indent || (e->column == indent && !e->after_space))
        put_newline(e);
    e->after_space |= e->column < indent;
    while (e->column < indent)
        put(e, " ", 1);
}

typedef enum { PLAIN, SINGLE_QUOTED, DOUBLE_QUOTED } style;

static bool is_multiline(const fx_node *node)
{
    static const char *const breaks[] = {"\n", "\xc2\x85", "\u2028", "\u2029"};
    for (size_t i = 0; i < FX_COUNT(breaks); i++)
        if (memmem(node->text, node->size, breaks[i], strlen(breaks[i])))
            return true;
    return false;
}

static style choose_style(const fx_node *node)
{
    const char *text = node->text;
    if (node->kind != FX_NODE_TEXT)
        return PLAIN;
    for (size_t i = 0; i < node->size; i++)
        if (text[i] != '\n' && ((unsigned char)text[i] < ' ' || (unsigned char)text[i] > '~'))
            return DOUBLE_QUOTED;
    if (strstr(text, " \n") || strstr(text, "\n "))
        return DOUBLE_QUOTED;

    bool looks_like_syntax =
        fx_scalar_kind(text) != FX_NODE_TEXT || fx_word_in(text, "<< =") ||
        strchr(" #,[]{}&*!|>'\"%@`", text[0]) || (strchr("?-", text[0]) && strchr(" ", text[1])) ||
        fx_starts_with(text, "---") || fx_starts_with(text, "...") || strstr(text, ": ") ||
        strstr(text, " #") || strchr(text, '\n') || strchr(": ", text[node->size - 1]);
    return looks_like_syntax ? SINGLE_QUOTED : PLAIN;
}

/* A line may break at a lone space between two words. An `indent` of zero forbids it. */
static void put_foldable(emitter *e, const fx_node *node, bool quoted, size_t indent)
{
    put_token(e, quoted ? "'" : "", true, false);
    for (const char *at = node->text; *at; at++) {
        if (*at == '\n') {
            for (put_newline(e), put_newline(e); at[1] == '\n'; at++)
                put_newline(e);
            put_indent(e, indent);
        } else if (*at == ' ' && indent && e->column > WIDTH && at > node->text && at[-1] != ' ' &&
                   at[1] && at[1] != ' ') {
            put_indent(e, indent);
        } else {
            put(e, at, 1);
            put(e, at, quoted && *at == '\'');
        }
    }
    put_token(e, quoted ? "'" : "", false, false);
}

static fx_label escape(uint32_t point)
{
    static const uint32_t named[] = {0,  7,   8,    9,    10,   11,     12,    13,
                                     27, '"', '\\', 0x85, 0xa0, 0x2028, 0x2029};
    for (size_t i = 0; i < FX_COUNT(named); i++)
        if (point == named[i])
            return fx_label_printf("\\%c", "0abtnvfre\"\\N_LP"[i]);
    if (point >= ' ' && point <= '~')
        return (fx_label){""};
    return fx_label_printf(point <= 0xff     ? "\\x%02X"
                           : point <= 0xffff ? "\\u%04X"
                                             : "\\U%08X",
                           point);
}

/* A line may break before a space, after an escape, or before the character that follows one. */
static void put_escaped(emitter *e, const fx_node *node, size_t indent)
{
    put_token(e, "\"", true, false);
    fx_cursor rest = {(const uint8_t *)node->text, node->size, false};
    for (bool first = true, after_escape = false; rest.left; first = false) {
        uint32_t point = fx_utf8_take(&rest);
        fx_label escaped = escape(point);
        bool is_escape = escaped.text[0];
        put(e, escaped.text, strlen(escaped.text));
        if (indent && !first && rest.left && (is_escape || after_escape || point == ' ') &&
            e->column - is_escape > WIDTH) {
            put(e, "\\", 1);
            put_indent(e, indent);
            e->after_space = e->in_margin = false;
            put(e, "\\", (is_escape ? rest.data[0] : point) == ' ');
        }
        put(e, (char[]){(char)point}, !is_escape);
        after_escape = is_escape;
    }
    put_token(e, "\"", false, false);
}

/* Python sorts a dict's keys if it can compare them all. NULL means the order of the file. */
static fx_entry **order_of(emitter *e, const fx_node *node)
{
    if (node->kind != FX_NODE_MAP)
        return NULL;
    for (size_t i = 1; i < node->count; i++)
        if (!fx_node_keys_comparable(node->entries[0].key, node->entries[i].key))
            return NULL;
    fx_entry **sorted = fx_node_sorted_entries(&e->arena, node);
    e->out->failed |= !sorted;
    return sorted;
}

static void forget_visits(fx_node *node, bool anchors_too)
{
    node->visits = 0;
    node->anchor = anchors_too ? 0 : node->anchor;
    for (size_t i = 0; i < node->count; i++) {
        if (node->entries[i].key)
            forget_visits(node->entries[i].key, anchors_too);
        forget_visits(node->entries[i].value, anchors_too);
    }
}

/* What Python holds by reference is numbered when it is met for the second time. */
static void number_anchors(emitter *e, fx_node *node)
{
    if (!node || (fx_node_is_scalar(node) && node->kind != FX_NODE_TIMESTAMP))
        return;
    if (node->visits++) {
        node->anchor = node->anchor ? node->anchor : ++e->anchors;
        return;
    }
    fx_entry **order = order_of(e, node);
    for (size_t i = 0; i < node->count; i++) {
        const fx_entry *entry = order ? order[i] : &node->entries[i];
        number_anchors(e, entry->key);
        number_anchors(e, entry->value);
    }
}

typedef enum { AS_ITEM, AS_VALUE, AS_SIMPLE_KEY } role;

static void put_node(emitter *e, fx_node *node, size_t indent, role as);

/* PyYAML counts the tag, such as !!str, though it does not write it. */
static bool is_simple_key(const fx_node *key)
{
    size_t tag = key->kind == FX_NODE_TEXT || key->kind == FX_NODE_INT ? sizeof "!!str" - 1 : 0;
    size_t length = fx_count_characters(key->text, key->size);
    return length && length + tag <= LONGEST_SIMPLE_KEY && !is_multiline(key);
}

static void put_entry(emitter *e, const fx_entry *entry, size_t indent)
{
    put_indent(e, indent);
    if (!entry->key) {
        put_token(e, "-", true, true);
    } else if (is_simple_key(entry->key)) {
        put_node(e, entry->key, indent + STEP, AS_SIMPLE_KEY);
        put_token(e, ":", false, false);
    } else {
        put_token(e, "?", true, true);
        put_node(e, entry->key, indent + STEP, AS_VALUE);
        put_indent(e, indent);
        put_token(e, ":", true, true);
    }
    put_node(e, entry->value, indent + STEP, entry->key ? AS_VALUE : AS_ITEM);
}

static void put_node(emitter *e, fx_node *node, size_t indent, role as)
{
    if (node->anchor) {
        put_token(e, fx_label_printf("%cid%03u", node->visits ? '*' : '&', node->anchor).text, true,
                  false);
        if (node->visits++)
            return;
    }
    if (fx_node_is_scalar(node)) {
        size_t fold_to = as == AS_SIMPLE_KEY ? 0 : FX_MAX(indent, (size_t)STEP);
        style chosen = choose_style(node);
        if (chosen == DOUBLE_QUOTED)
            put_escaped(e, node, fold_to);
        else
            put_foldable(e, node, chosen == SINGLE_QUOTED, fold_to);
        return;
    }
    if (node->count == 0)
        put_token(e, node->kind == FX_NODE_MAP ? "{}" : "[]", true, false);
    if (node->kind == FX_NODE_LIST && as == AS_VALUE && !e->in_margin)
        indent -= STEP; /* The dashes line up with the key. */
    fx_entry **order = order_of(e, node);
    for (size_t i = 0; i < node->count; i++)
        put_entry(e, order ? order[i] : &node->entries[i], indent);
}

fx_status fx_yaml_dump(fx_node *root, fx_buf *out, fx_error *err)
{
    emitter e = {.out = out, .after_space = true, .in_margin = true};
    forget_visits(root, true);
    number_anchors(&e, root);
    forget_visits(root, false);
    put_node(&e, root, 0, AS_ITEM);
    put_newline(&e);
    fx_arena_release(&e.arena);
    return fx_buf_check(out, err);
}
