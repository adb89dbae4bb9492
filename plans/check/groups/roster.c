/* Rules for cols.yaml, which is YAML, and data.yaml, which is not. */
#include <ctype.h>

#include "core/base/path.h"
#include "plans/check/check.h"

/* NULL if the file is absent or unreadable, which is reported. */
static const fx_source *read_beside_plan(fx_check *c, const char *name)
{
    fx_arena *arena = &c->report->arena;
    fx_source *source = FX_NEW(arena, fx_source, 1);
    const char *folder = fx_path_parent(arena, c->plan->source->path);
    const char *path = folder ? fx_path_join(arena, folder, name) : NULL;
    if (!source || !path) {
        c->out_of_memory = true;
        return NULL;
    }
    if (!fx_path_exists(path)) {
        fx_add_finding(c, FX_NOTE, FX_RULE_ABSENT_FILE, (fx_mark){c->plan->source, 1, 1, 0}, "",
                       "there is no %s to check", path);
        return NULL;
    }
    fx_error problem;
    fx_mark failed_at = {0};
    fx_status st = fx_source_read(source, path, arena, &failed_at, &problem);
    if (st != FX_OK)
        fx_check_failure(c, st, source, failed_at, &problem);
    return st == FX_OK ? source : NULL;
}

/* Makes a set of the names gathered in a map, and reports any that were there twice. */
static void settle_names(fx_check *c, fx_node *names, const fx_source *source)
{
    fx_yaml repeats = {0};
    c->out_of_memory |= !fx_node_drop_repeats(&c->plan->arena, names, &repeats.duplicates);
    fx_check_form(c, source, &repeats);
}

static const fx_node *read_list(fx_check *c, const fx_source *source)
{
    static const char layout[] =
        "write 'collaborators:', and under it a line '- NAME' for each site";
    fx_yaml yaml;
    fx_error problem;
    fx_status st = fx_yaml_parse(&yaml, source, &c->plan->arena, &problem);
    if (st != FX_OK) {
        fx_check_failure(c, st, source, yaml.failed_at, &problem);
        return NULL;
    }
    fx_check_form(c, source, &yaml);
    const fx_entry *entry = fx_node_entry(yaml.root, "collaborators");
    if (!entry)
        fx_add_finding(
            c, yaml.root->kind == FX_NODE_MAP && !yaml.root->count ? FX_NOTE : FX_ERROR,
            FX_RULE_ROSTER, yaml.root->at, layout, "there is no 'collaborators' list, so OpenFL %s",
            yaml.root->kind == FX_NODE_MAP ? "lets no site join" : "fails to parse the plan");
    else if (fx_node_is_null(entry->value) ||
             (entry->value->kind == FX_NODE_LIST && entry->value->count == 0))
        fx_add_finding(c, FX_NOTE, FX_RULE_ROSTER, entry->key->at,
                       "add the sites before the aggregator starts",
                       "no collaborator is listed yet");
    else if (fx_check_kind(c, entry->value, FX_NODE_LIST, "collaborators"))
        return entry->value;
    return NULL;
}

/* The names that templates come with, and what a name that goes on in their style starts with. */
static const struct {
    const char *names[2], *style;
} template_rosters[] = {
    {{"collaborator1", "collaborator2"}, "col"},
    {{"site-a", "site-b"}, "site"},
    {{"one"}, "two"},
};

/* Certifying a site appends its name, so a template's names stay at the top. */
static void check_leftovers(fx_check *c)
{
    const fx_entry *listed = c->roster->entries;
    for (size_t t = 0; t < FX_COUNT(template_rosters); t++) {
        const char *const *names = template_rosters[t].names;
        size_t count = names[1] ? 2 : 1;
        bool left_over = c->roster->count > count;
        for (size_t i = 0; left_over && i < c->roster->count; i++)
            left_over = i < count
                            ? fx_streq(listed[i].value->text, names[i])
                            : !fx_starts_with(listed[i].value->text, template_rosters[t].style);
        for (size_t i = 0; left_over && i < count; i++)
            fx_add_finding(c, FX_WARNING, FX_RULE_LEFTOVER_NAME, listed[i].value->at,
                           "remove it, unless a site has that name",
                           "'%s' looks left over from a template, and each round will wait for it",
                           names[i]);
    }
}

static void check_cols(fx_check *c, fx_node *names)
{
    const fx_source *source = read_beside_plan(c, "cols.yaml");
    c->roster = source ? read_list(c, source) : NULL;
    if (!c->roster)
        return;
    check_leftovers(c);
    for (size_t i = 0; i < c->roster->count; i++) {
        fx_node *name = c->roster->entries[i].value;
        if (name->kind != FX_NODE_TEXT)
            fx_add_finding(c, FX_ERROR, FX_RULE_ROSTER, name->at, "put the name in quotes",
                           "this name is %s, so it never equals the name that a site gives",
                           fx_node_kind_name(name));
        else if (strpbrk(name->text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
            fx_add_finding(
                c, FX_WARNING, FX_RULE_ROSTER, name->at, "use lower case here and in data.yaml",
                "'%s' has upper case, and the certificate that OpenFL makes for it will not",
                name->text);
        fx_node *as_text = fx_node_new_text(&c->plan->arena, name->text, name->at);
        c->out_of_memory |=
            !as_text || (name->size && !fx_node_append(&c->plan->arena, names, as_text, name));
    }
    settle_names(c, names, source);
}

static void check_data_line(fx_check *c, fx_node *names, const char *line, size_t length,
                            fx_mark at)
{
    if (fx_starts_with(line, "```")) {
        fx_add_finding(c, FX_ERROR, FX_RULE_DATA_LINE, at, "remove the lines of backticks",
                       "a Markdown code fence, on which OpenFL fails to parse the plan");
        return;
    }
    const char *comma = memchr(line, ',', length);
    if (!comma) {
        fx_add_finding(c, FX_ERROR, FX_RULE_DATA_LINE, at,
                       line[strspn(line, " \t")] == '#'
                           ? "a comment must start in the first column"
                           : "data.yaml is not YAML: write 'name,path'",
                       "the line has no comma, so OpenFL fails to parse the plan");
        return;
    }
    at.length = (uint32_t)FX_MAX(fx_count_characters(line, (size_t)(comma - line)), 1);
    const char *name = fx_check_text(c, "%.*s", (int)(comma - line), line);
    if (isblank((unsigned char)line[0]) || (comma > line && isblank((unsigned char)comma[-1])) ||
        (comma + 1 < line + length && isblank((unsigned char)comma[1])))
        fx_add_finding(c, FX_WARNING, FX_RULE_DATA_LINE, at, "remove the spaces",
                       "OpenFL keeps the spaces as part of the name or the path");
    if (comma == line)
        fx_add_finding(c, FX_ERROR, FX_RULE_DATA_LINE, at, "write the site's name before the comma",
                       "the line has no name");
    else if (comma + 1 == line + length)
        fx_add_finding(c, FX_WARNING, FX_RULE_DATA_LINE, at, "write its path after the comma",
                       "'%s' has an empty path, which OpenFL hands to its data loader", name);
    fx_node *node = fx_node_new_text(&c->plan->arena, name, at);
    const char *rest = fx_check_text(c, "%.*s", (int)(line + length - comma - 1), comma + 1);
    at.column += (uint32_t)fx_count_characters(line, (size_t)(comma + 1 - line));
    at.length = (uint32_t)fx_count_characters(rest, strlen(rest));
    fx_node *path = fx_node_new_text(&c->plan->arena, rest, at);
    c->out_of_memory |= !node || !path || !fx_node_append(&c->plan->arena, names, node, path);
}

static void check_data(fx_check *c, fx_node *names)
{
    const fx_source *source = read_beside_plan(c, "data.yaml");
    if (!source)
        return;
    const char *line = source->text;
    if (source->had_bom && !(line[0] == '#' && memchr(line, ',', strcspn(line, "\n"))))
        fx_add_finding(
            c, FX_ERROR, FX_RULE_ENCODING, (fx_mark){source, 1, 1, 1},
            "save it as UTF-8 without a BOM",
            "OpenFL takes the byte order mark for part of the first line, and fails on it");
    bool is_empty = true;
    for (uint32_t number = 1; *line; number++) {
        size_t end = strcspn(line, "\n"), length = end;
        while (length && isspace((unsigned char)line[length - 1]))
            length--;
        if (length && line[0] != '#') {
            fx_mark at = {source, number, 1, (uint32_t)fx_count_characters(line, length)};
            check_data_line(c, names, line, length, at);
            is_empty = false;
        }
        line += end + (line[end] == '\n');
    }
    if (is_empty && c->roster)
        fx_add_finding(c, FX_WARNING, FX_RULE_NAME_MISMATCH, c->roster->entries[0].value->at,
                       "add a line 'name,path' to data.yaml for each site",
                       "no site has a line in data.yaml, so none can start from this workspace");
    settle_names(c, names, source);
}

static void report_missing(fx_check *c, const fx_node *name, const fx_node *others,
                           const char *problem, const char *help)
{
    /* Comparing is slow, and past the first findings nobody reads the suggestions. */
    enum { MOST_TO_COMPARE = 200, MOST_TO_HELP = 500 };
    size_t count = c->report->count < MOST_TO_HELP ? FX_MIN(others->count, MOST_TO_COMPARE) : 0;
    fx_suggestion nearest = {.word = name->text};
    for (size_t i = 0; i < count; i++)
        fx_suggest(&nearest, others->entries[i].key->text);
    fx_add_finding(c, FX_WARNING, FX_RULE_NAME_MISMATCH, name->at,
                   nearest.best
                       ? fx_check_text(c, "%s; the nearest name there is '%s'", help, nearest.best)
                       : help,
                   "'%s' %s", name->text, problem);
}

static void compare_names(fx_check *c, const fx_node *cols, const fx_node *data)
{
    fx_entry **listed = fx_node_sorted_entries(&c->plan->arena, cols),
             **placed = fx_node_sorted_entries(&c->plan->arena, data);
    c->out_of_memory |= !listed || !placed;
    for (size_t i = 0, j = 0; listed && placed && (i < cols->count || j < data->count);) {
        int order = i == cols->count   ? 1
                    : j == data->count ? -1
                                       : fx_node_compare_keys(listed[i]->key, placed[j]->key);
        if (order < 0)
            report_missing(c, listed[i]->key, data,
                           "has no line in data.yaml, so it cannot start from this workspace",
                           "add a line 'name,path' to data.yaml");
        if (order > 0)
            report_missing(c, placed[j]->key, cols,
                           "is not in cols.yaml, so the aggregator will refuse it",
                           "add it to cols.yaml");
        i += order <= 0;
        j += order >= 0;
    }
}

void fx_check_roster(fx_check *c)
{
    fx_node cols = {.kind = FX_NODE_MAP}, data = {.kind = FX_NODE_MAP};
    if (c->mode == FX_MODE_INTERACTIVE)
        return; /* Its director knows the sites. */
    check_cols(c, &cols);
    if (c->mode != FX_MODE_WORKFLOW) /* Whose data.yaml is real YAML. */
        check_data(c, &data);
    if (cols.count && data.count)
        compare_names(c, &cols, &data);
    c->data_paths = data;
}
