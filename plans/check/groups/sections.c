/* The top level of a plan: which sections it has, and their defaults files. */
#include "plans/check/check.h"

/* The section that a built-in class belongs in, or NULL. */
static const char *section_of_class(const char *template)
{
    if (!template || !strchr(template, '.'))
        return NULL;
    if (fx_stage_find(template) || fx_stage_is_chain(template))
        return FX_PIPELINE_SECTION;
    const fx_section *section = fx_sections;
    while (section->name && !fx_class_find(section->name, template))
        section++;
    return section->name;
}

static void check_section(fx_check *c, const fx_entry *entry)
{
    const char *name = entry->key->text;
    if (entry->key->kind != FX_NODE_TEXT || entry->value->kind != FX_NODE_MAP) {
        fx_add_finding(
            c, FX_ERROR, FX_RULE_WRONG_TYPE, entry->key->at,
            "OpenFL fails on any other top-level entry: check the indentation, or remove it",
            "a section must be a name and a mapping, and '%s' holds %s", name,
            fx_node_is_null(entry->value) ? "nothing" : fx_node_kind_name(entry->value));
        return;
    }
    const fx_node *defaults = fx_node_get(entry->value, "defaults");
    if (defaults)
        fx_check_kind(c, defaults, FX_NODE_TEXT, "defaults");

    fx_suggestion nearest = {.word = name};
    const fx_section *section = fx_sections;
    for (; section->name && !fx_streq(section->name, name); section++)
        if (!fx_node_get(c->plan->root, section->name))
            fx_suggest(&nearest, section->name);
    if (!section->name) {
        const char *meant = section_of_class(fx_node_text(fx_node_get(entry->value, "template")));
        if (meant && !fx_node_get(c->plan->root, meant))
            nearest.best = meant;
        if (nearest.best)
            fx_add_finding(c, FX_WARNING, FX_RULE_UNKNOWN_SECTION, entry->key->at,
                           fx_check_suggest(c, &nearest, ""),
                           "OpenFL ignores the section '%s', and so runs without '%s'", name,
                           nearest.best);
        return;
    }
    if (!fx_streq(name, FX_PIPELINE_SECTION))
        fx_check_kind(c, fx_node_get(entry->value, "settings"), FX_NODE_MAP, "settings");
    if (c->release < section->releases.first)
        fx_report_other_release(c, entry->key, section->releases, NULL, FX_ERROR,
                                "cannot run such a plan");
    else if (!fx_releases_have(section->releases, c->release))
        fx_report_other_release(c, entry->key, section->releases, NULL, FX_WARNING,
                                "silently ignores it");
    else if (section->has_template)
        fx_check_component(c, name, entry);
    else if (fx_streq(name, "network"))
        fx_check_network(c, entry);
}

static void check_presence(fx_check *c)
{
    static const struct {
        const char *name;
        bool always;
        fx_severity severity;
    } needed[] = {{"aggregator", true, FX_ERROR},
                  {"network", true, FX_ERROR},
                  {"assigner", false, FX_ERROR},
                  {"task_runner", false, FX_WARNING},
                  {"data_loader", false, FX_WARNING}};
    bool has_tasks = c->mode == FX_MODE_TASK_RUNNER || c->mode == FX_MODE_CONNECTOR;
    for (size_t i = 0; i < FX_COUNT(needed); i++)
        if ((needed[i].always || has_tasks) && !fx_node_get(c->plan->root, needed[i].name))
            fx_add_finding(
                c, needed[i].severity, FX_RULE_MISSING_KEY, (fx_mark){c->plan->source, 1, 1, 0},
                FX_HINT("add it; '%s workspace create' writes a whole plan to compare with",
                        fx_program()),
                "the plan has no '%s' section", needed[i].name);

    const fx_entry *aggregator = fx_node_entry(c->plan->root, "aggregator");
    if (aggregator && aggregator->value->kind == FX_NODE_MAP &&
        !fx_plan_setting(c->plan, "aggregator", "rounds_to_train"))
        fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_KEY, aggregator->key->at,
                       "add it under 'settings': it has no default",
                       "the aggregator needs the setting 'rounds_to_train'");
}

static void check_defaults(fx_check *c)
{
    for (size_t i = 0; i < c->plan->missing_defaults.count; i++) {
        const fx_node *name = c->plan->missing_defaults.entries[i].value;
        fx_suggestion nearest = {.word = name->text};
        for (const fx_defaults_file *file = fx_plan_shipped_defaults(c->plan); file->path; file++)
            if (fx_releases_have(file->releases, c->release))
                fx_suggest(&nearest, file->path);
        fx_add_finding(c, FX_WARNING, FX_RULE_DEFAULTS, name->at,
                       fx_check_suggest(c, &nearest, "write the values into the plan"),
                       "OpenFL 1.%d ships no '%s', and silently takes it for empty", c->release,
                       name->text);
    }
    for (size_t i = 0; i < c->plan->local_defaults.count; i++) {
        const fx_node *name = c->plan->local_defaults.entries[i].value;
        bool shipped = fx_defaults_find(fx_plan_shipped_defaults(c->plan), name->text, c->release);
        if (name->text[0] != '/')
            fx_add_finding(c, FX_NOTE, FX_RULE_DEFAULTS, name->at,
                           "if you changed the file, write the change into the plan",
                           "checked %s the workspace's '%s'; OpenFL reads only its installed copy",
                           shipped ? "without" : "with", name->text);
    }
}

void fx_check_sections(fx_check *c)
{
    check_defaults(c);
    check_presence(c);
    for (size_t i = 0; i < c->plan->root->count; i++)
        check_section(c, &c->plan->root->entries[i]);
}
