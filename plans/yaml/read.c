/* Builds the tree from libyaml's events. */
#include "plans/yaml/read.h"

#include <search.h>
#include <yaml.h>

#include "core/base/limits.h"
#include "plans/yaml/scalar.h"

#define TAG_PREFIX "tag:yaml.org,2002:"

/* How far a pass over the source has come. */
typedef struct {
    size_t byte, character;
    uint32_t line, column; /* From 0. */
} place;

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event;
    const fx_source *source;
    fx_arena *arena;
    fx_yaml *document;
    void *anchors;
    size_t nodes, bytes; /* So far, with aliases expanded. */
    bool in_brackets;
    place marked, scanned; /* By the latest mark, and by the search for tabs. */
    fx_error *err;
} loader;

typedef struct {
    const char *name;
    fx_node *node; /* NULL until it is complete. */
    size_t bytes;
} anchor;

static void advance(place *at, const char *text)
{
    bool ends_line = text[at->byte] == '\n';
    at->line += ends_line;
    at->column = ends_line ? 0 : at->column + 1;
    at->byte += fx_character_size(text + at->byte);
    at->character++;
}

/* libyaml's own line will not do: it also starts one at U+0085, U+2028 and U+2029. */
static fx_mark mark_of(loader *l, yaml_mark_t mark)
{
    if (mark.index < l->marked.character)
        l->marked = (place){0};
    while (l->marked.character < mark.index && l->source->text[l->marked.byte])
        advance(&l->marked, l->source->text);
    return (fx_mark){l->source, l->marked.line + 1, l->marked.column + 1, 1};
}

static fx_mark event_mark(loader *l)
{
    yaml_mark_t start = l->event.start_mark, end = l->event.end_mark;
    fx_mark at = mark_of(l, start);
    if (end.line == start.line && end.index > start.index)
        at.length = (uint32_t)(end.index - start.index);
    return at;
}

#define refuse(l, at, hint, ...) \
    ((l)->document->failed_at = (at), fx_fail_with_hint((l)->err, FX_ERR_DATA, hint, __VA_ARGS__))

/* Moves on to a character index, noting any tab or odd space on the way, outside comments. */
static void scan_to(loader *l, size_t index, bool in_quotes)
{
    const char *text = l->source->text;
    bool comment = false;
    for (; l->scanned.character < index && text[l->scanned.byte]; advance(&l->scanned, text)) {
        size_t at = l->scanned.byte;
        comment = text[at] != '\n' &&
                  (comment || (text[at] == '#' && (!at || strchr(" \n", text[at - 1]))));
        if (text[at] == '\t' && !comment && !in_quotes && !l->document->stray_tab.source)
            l->document->stray_tab = fx_source_mark(l->source, at);
        if (!comment && !in_quotes && !l->document->odd_space.source &&
            strncmp(text + at, "\u00a0", 2) == 0 && (!at || strchr(" \n:-,", text[at - 1])))
            l->document->odd_space = fx_source_mark(l->source, at);
    }
}

static const char *hint_for(const char *problem)
{
    if (strstr(problem, "mapping values"))
        return "check the indentation, and the colon of the line above; a value that holds ': ' "
               "needs quotes";
    /* PyYAML reads these two, as in {a:} and "\ud83d", but libyaml does not. */
    if (strstr(problem, "unexpected ':'"))
        return "put a space after the colon, or the text in quotes";
    if (strstr(problem, "Unicode character escape"))
        return "write the character itself, or as \\U and eight digits";
    return "check the indentation, brackets and quotes here and just above";
}

static fx_status syntax_error(loader *l)
{
    yaml_parser_t *p = &l->parser;
    if (p->error == YAML_MEMORY_ERROR || !p->problem)
        return fx_out_of_memory(l->err);
    if (p->error == YAML_READER_ERROR)
        return refuse(l, fx_source_mark(l->source, p->problem_offset), "remove the character", "%s",
                      p->problem);

    scan_to(l, p->problem_mark.index, false);
    fx_mark at = fx_source_mark(l->source, l->scanned.byte);
    if (l->source->text[l->scanned.byte] == '\t' || strstr(p->problem, "tab character"))
        return refuse(l, at, "indent with spaces",
                      "a tab character, where YAML allows only spaces");
    if (fx_starts_with(l->source->text + l->scanned.byte, "```"))
        return refuse(l, at, "remove the lines of backticks before and after the YAML",
                      "a Markdown code fence, which is not YAML");
    scan_to(l, l->scanned.character + 1, false);
    if (l->document->odd_space.source)
        return refuse(l, l->document->odd_space, FX_ODD_SPACE_HINT, FX_ODD_SPACE_PROBLEM);
    const char *hint = hint_for(p->problem);
    if (!p->context)
        return refuse(l, at, hint, "invalid YAML: %s", p->problem);
    fx_mark context = mark_of(l, p->context_mark);
    /* A missing colon is only noticed on a later line. */
    if (strstr(p->context, "simple key"))
        at = context;
    return refuse(l, at, hint, "invalid YAML: %s, %s from line %u", p->problem, p->context,
                  context.line);
}

static fx_status next_event(loader *l)
{
    yaml_event_delete(&l->event);
    return yaml_parser_parse(&l->parser, &l->event) ? FX_OK : syntax_error(l);
}

static int compare_anchors(const void *a, const void *b)
{
    return strcmp(((const anchor *)a)->name, ((const anchor *)b)->name);
}

static fx_status declare_anchor(loader *l, const yaml_char_t *name, anchor **declared)
{
    anchor *fresh = FX_NEW(l->arena, anchor, 1);
    if (!fresh || !(fresh->name = fx_arena_strdup(l->arena, (const char *)name)))
        return fx_out_of_memory(l->err);
    anchor **found = tsearch(fresh, &l->anchors, compare_anchors);
    if (!found)
        return fx_out_of_memory(l->err);
    if (*found != fresh)
        return refuse(l, event_mark(l), "rename one of them", "the anchor '&%s' is defined twice",
                      fresh->name);
    *declared = fresh;
    return FX_OK;
}

static fx_status resolve_alias(loader *l, fx_node **node)
{
    anchor wanted = {.name = (const char *)l->event.data.alias.anchor};
    anchor **found = tfind(&wanted, &l->anchors, compare_anchors);
    if (!found || !(*found)->node)
        return refuse(
            l, event_mark(l),
            "an alias follows the whole of its anchor; text that starts with '*' needs quotes",
            found ? "the alias '*%s' refers to itself" : "the alias '*%s' has no anchor",
            wanted.name);
    *node = (*found)->node;
    l->bytes += (*found)->bytes;
    return FX_OK;
}

static const char *short_tag(const yaml_char_t *tag)
{
    const char *text = (const char *)tag;
    return fx_starts_with(text, TAG_PREFIX) ? text + strlen(TAG_PREFIX) : text;
}

static fx_status check_tag(loader *l, const yaml_char_t *tag, const char *usual, const char *rare)
{
    if (!tag || fx_word_in(short_tag(tag), usual))
        return FX_OK;
    if (!fx_word_in(short_tag(tag), rare))
        return refuse(l, event_mark(l), "remove the tag: OpenFL loads plans with safe_load",
                      "the tag '%s' is not allowed here", short_tag(tag));
    if (!l->document->rare_type.source)
        l->document->rare_type = event_mark(l);
    return FX_OK;
}

static fx_status read_scalar(loader *l, fx_node *node)
{
    static const char *const tags[] = {
        [FX_NODE_NULL] = "null",   [FX_NODE_BOOL] = "bool", [FX_NODE_INT] = "int",
        [FX_NODE_FLOAT] = "float", [FX_NODE_TEXT] = "str",  [FX_NODE_TIMESTAMP] = "timestamp",
    };
    const yaml_char_t *tag = l->event.data.scalar.tag;
    bool bare = l->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (!bare) {
        scan_to(l, l->event.start_mark.index, false);
        scan_to(l, l->event.end_mark.index, true);
    }
    FX_TRY(check_tag(l, tag, "! null bool int float str timestamp", "binary"));
    node->plain = bare && !tag;
    node->size = l->event.data.scalar.length;
    node->text = fx_arena_copy(l->arena, l->event.data.scalar.value, node->size);
    if (!node->text)
        return fx_out_of_memory(l->err);
    if (bare && l->in_brackets && strchr(node->text, '?'))
        return refuse(l, node->at, "put the text in quotes",
                      "PyYAML cannot load a bare '?' between brackets or braces");

    bool implicit = node->plain || (tag && fx_streq(short_tag(tag), "!"));
    fx_node_kind kind = implicit ? fx_scalar_kind(node->text) : FX_NODE_TEXT;
    for (size_t i = 0; tag && i < FX_COUNT(tags); i++)
        if (fx_streq(short_tag(tag), tags[i]))
            kind = (fx_node_kind)i;
    fx_status st = fx_scalar_convert(node, kind, l->arena, l->err);
    if (st != FX_OK)
        l->document->failed_at = node->at;
    return st;
}

static bool is_plain(const fx_node *node, const char *text)
{
    return node->plain && fx_streq(node->text, text);
}

/* Of several maps to merge, the first wins. */
static fx_status gather_merge(loader *l, fx_node *merged, const fx_node *from, bool nested)
{
    if (from->kind != FX_NODE_MAP && (from->kind != FX_NODE_LIST || nested))
        return refuse(l, from->at, "merge an alias of a mapping, or a list of them",
                      "'<<' needs a mapping, and this is %s", fx_node_kind_name(from));
    for (size_t i = 0; i < from->count; i++) {
        if (from->kind == FX_NODE_LIST)
            FX_TRY(gather_merge(l, merged, from->entries[from->count - 1 - i].value, true));
        else if (!fx_node_append(l->arena, merged, from->entries[i].key, from->entries[i].value))
            return fx_out_of_memory(l->err);
    }
    return FX_OK;
}

static fx_status read_node(loader *l, size_t depth, fx_node **node);

static fx_status read_child(loader *l, fx_node *parent, size_t depth, fx_node **child)
{
    FX_TRY(read_node(l, depth + 1, child));
    parent->weight += (*child)->weight;
    parent->height = FX_MAX(parent->height, (*child)->height + 1);
    return next_event(l);
}

static fx_status read_entries(loader *l, fx_node *node, size_t depth)
{
    fx_node merged = {.kind = FX_NODE_MAP};
    node->height = 1;
    bool was_in_brackets = l->in_brackets;
    l->in_brackets = node->kind == FX_NODE_MAP
                         ? l->event.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE
                         : l->event.data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE;
    FX_TRY(next_event(l));
    while (l->event.type != YAML_SEQUENCE_END_EVENT && l->event.type != YAML_MAPPING_END_EVENT) {
        fx_node *key = NULL, *value = NULL;
        if (node->kind == FX_NODE_MAP) {
            FX_TRY(read_child(l, node, depth, &key));
            if (!fx_node_is_scalar(key))
                return refuse(l, key->at, "text that starts with '{' or '[' needs quotes",
                              "a key cannot be %s", fx_node_kind_name(key));
        }
        FX_TRY(read_child(l, node, depth, &value));
        if (is_plain(value, "=") || is_plain(value, "<<"))
            return refuse(l, value->at, "put it in quotes", "PyYAML cannot load a bare '%s'",
                          value->text);
        if (key && is_plain(key, "<<"))
            FX_TRY(gather_merge(l, &merged, value, false));
        else if (!fx_node_append(l->arena, node, key, value))
            return fx_out_of_memory(l->err);
    }
    l->in_brackets = was_in_brackets;
    if (node->kind == FX_NODE_LIST)
        return FX_OK;
    if (!fx_node_drop_repeats(l->arena, node, &l->document->duplicates) ||
        (merged.count && !fx_node_update(l->arena, &merged, node)))
        return fx_out_of_memory(l->err);
    if (merged.count) {
        node->entries = merged.entries;
        node->count = merged.count;
    }
    return FX_OK;
}

static fx_status check_limits(loader *l, size_t depth, size_t weight)
{
    static const char hint[] = "no plan needs this much: check that the file is a plan";
    l->nodes += weight;
    if (depth > FX_MAX_NESTING)
        return refuse(l, event_mark(l), hint, "nested deeper than the limit of %d", FX_MAX_NESTING);
    if (l->nodes > FX_MAX_PLAN_NODES)
        return refuse(l, event_mark(l), hint,
                      "more than the limit of %d nodes, with aliases expanded", FX_MAX_PLAN_NODES);
    if (l->bytes > FX_MAX_PLAN_SIZE)
        return refuse(l, event_mark(l), hint,
                      "more than the limit of %d MiB of text, with aliases expanded",
                      FX_MAX_PLAN_SIZE >> 20);
    return FX_OK;
}

/* Starts on the node's first event and ends on its last. */
static fx_status read_node(loader *l, size_t depth, fx_node **node)
{
    const yaml_event_t *event = &l->event;
    if (event->type == YAML_ALIAS_EVENT) {
        FX_TRY(resolve_alias(l, node));
        return check_limits(l, depth + (*node)->height, (*node)->weight);
    }
    bool is_scalar = event->type == YAML_SCALAR_EVENT,
         is_map = event->type == YAML_MAPPING_START_EVENT;
    size_t bytes_before = l->bytes;
    l->bytes += is_scalar ? event->data.scalar.length : 0;
    FX_TRY(check_limits(l, depth + !is_scalar, 1));
    *node = fx_node_new(l->arena,
                        is_scalar ? FX_NODE_TEXT
                        : is_map  ? FX_NODE_MAP
                                  : FX_NODE_LIST,
                        event_mark(l));
    if (!*node)
        return fx_out_of_memory(l->err);

    /* The three kinds of event start alike, with the anchor and the tag. */
    anchor *declared = NULL;
    if (event->data.scalar.anchor)
        FX_TRY(declare_anchor(l, event->data.scalar.anchor, &declared));
    if (!is_scalar)
        FX_TRY(check_tag(l, event->data.scalar.tag, is_map ? "! map" : "! seq",
                         is_map ? "set" : "omap pairs"));
    FX_TRY(is_scalar ? read_scalar(l, *node) : read_entries(l, *node, depth));
    if (declared)
        *declared = (anchor){declared->name, *node, l->bytes - bytes_before};
    return FX_OK;
}

static fx_status read_stream(loader *l)
{
    FX_TRY(next_event(l));
    FX_TRY(next_event(l));
    if (l->event.type == YAML_STREAM_END_EVENT) {
        l->document->root = fx_node_new(l->arena, FX_NODE_NULL, (fx_mark){l->source, 1, 1, 1});
        return l->document->root ? FX_OK : fx_out_of_memory(l->err);
    }
    FX_TRY(next_event(l));
    FX_TRY(read_node(l, 0, &l->document->root));
    FX_TRY(next_event(l));
    FX_TRY(next_event(l));
    if (l->event.type != YAML_STREAM_END_EVENT)
        return refuse(l, event_mark(l), "remove this '---'", "a second YAML document starts here");
    scan_to(l, SIZE_MAX, false);
    return FX_OK;
}

static void keep(void *anchor_in_arena)
{
    (void)anchor_in_arena;
}

fx_status fx_yaml_parse(fx_yaml *document, const fx_source *source, fx_arena *arena, fx_error *err)
{
    loader l = {.source = source, .arena = arena, .document = document, .err = err};
    *document = (fx_yaml){0};
    if (!yaml_parser_initialize(&l.parser))
        return fx_out_of_memory(err);
    yaml_parser_set_input_string(&l.parser, (const unsigned char *)source->text, source->size);
    yaml_parser_set_encoding(&l.parser, YAML_UTF8_ENCODING);
    fx_status st = read_stream(&l);
    yaml_event_delete(&l.event);
    yaml_parser_delete(&l.parser);
    tdestroy(l.anchors, keep);
    return st;
}
