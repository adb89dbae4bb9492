/* Holds a component's class and its settings to the schema. */
#include <math.h>
#include <strings.h>

#include "plans/check/check.h"

#define FX_PACKAGE_PREFIX "fx_pipelines."
#define WORKFLOW_PREFIX "openfl.experimental."

static void check_choice(fx_check *c, const fx_schema_key *key, const fx_node *value)
{
    fx_label choices = fx_label_printf("%s", key->choices);
    fx_suggestion nearest = {.word = value->text};
    for (char *rest = choices.text; rest;) {
        const char *choice = strsep(&rest, " ");
        if ((key->any_case ? strcasecmp : strcmp)(choice, value->text) == 0)
            return;
        fx_suggest(&nearest, choice);
    }
    fx_add_finding(c, FX_ERROR, FX_RULE_BAD_VALUE, value->at,
                   fx_check_suggest(c, &nearest, "choose one of those"),
                   "'%s' cannot be '%s'; it is one of: %s", key->name, value->text, key->choices);
}

static void check_number(fx_check *c, const fx_schema_key *key, const fx_node *value)
{
    double number = value->number;
    /* A port only ever goes into an address, so it may be text. */
    if (key->type == FX_KEY_PORT &&
        (fx_streq(value->text, "auto") ||
         (value->kind == FX_NODE_TEXT && fx_parse_number(value->text, &number))))
        return;
    if (fx_check_float_as_text(c, value, key->type))
        return;
    if (!(key->type == FX_KEY_NUMBER ? fx_node_is_number(value) : value->kind == FX_NODE_INT))
        fx_add_finding(c, FX_ERROR, FX_RULE_WRONG_TYPE, value->at,
                       "write it in digits, without quotes", "'%s' must be %s, and it is %s",
                       key->name,
                       key->type == FX_KEY_NUMBER ? "a number"
                       : key->type == FX_KEY_PORT ? "a whole number or auto"
                                                  : "a whole number",
                       fx_node_kind_name(value));
    else if (key->max > 0 && !(number >= key->min && number <= key->max))
        fx_add_finding(c, FX_ERROR, FX_RULE_BAD_VALUE, value->at,
                       isinf(key->max)
                           ? fx_check_text(c, "it must be at least %g", key->min)
                           : fx_check_text(c, "it must be from %g to %g", key->min, key->max),
                       "'%s' cannot be %s", key->name, value->text);
}

/* 1.7 never calls them. Where null will do, so will anything else that is not a list. */
static void check_objects(fx_check *c, const fx_schema_key *key, const fx_node *value)
{
    bool is_list = value->kind == FX_NODE_LIST;
    if (is_list && !value->count)
        return;
    bool fails = is_list ? c->release >= FX_1_8 : !key->nullable;
    fx_add_finding(c, fails ? FX_ERROR : FX_WARNING, FX_RULE_WRONG_TYPE, value->at,
                   "remove it, and pass the objects from a subclass in src",
                   "'%s' must be a list of Python objects, which OpenFL does not build from a plan",
                   key->name);
}

void fx_check_value(fx_check *c, const fx_schema_key *key, const fx_node *value)
{
    if (key->type == FX_KEY_ANY || key->type == FX_KEY_OVERWRITTEN ||
        (key->nullable && value->kind == FX_NODE_NULL))
        return;
    if (key->type == FX_KEY_INT || key->type == FX_KEY_NUMBER || key->type == FX_KEY_PORT) {
        check_number(c, key, value);
    } else if (key->type == FX_KEY_TEXT) {
        if (fx_check_kind(c, value, FX_NODE_TEXT, key->name) && key->choices)
            check_choice(c, key, value);
    } else if (key->type == FX_KEY_LIST) {
        fx_check_kind(c, value, FX_NODE_LIST, key->name);
    } else if (key->type == FX_KEY_OBJECTS) {
        check_objects(c, key, value);
    } else if (value->kind != FX_NODE_BOOL &&
               !(value->kind == FX_NODE_INT && fx_word_in(value->text, "0 1"))) {
        bool truth =
            value->number != 0 || value->count || (value->kind == FX_NODE_TEXT && value->size);
        fx_add_finding(c, FX_WARNING, FX_RULE_WRONG_TYPE, value->at,
                       "write true or false, without quotes",
                       "'%s' is %s, which OpenFL takes for %s", key->name, fx_node_kind_name(value),
                       truth ? "true" : "false");
    }
}

void fx_report_other_release(fx_check *c, const fx_node *name, fx_releases releases,
                             const char *other_name, fx_severity severity, const char *consequence)
{
    bool removed = c->release >= releases.first;
    const char *help = other_name
                           ? fx_check_text(c, "use '%s'", other_name)
                           : fx_check_text(c, "remove it, or give the sites' release with %s",
                                           fx_option("openfl"));
    if (other_name && strstr(other_name, "_client_auth"))
        help = fx_check_text(c, "%s, with the opposite value", help);
    if (other_name)
        fx_add_finding(c, severity, FX_RULE_RENAMED, name->at, help,
                       "'%s' is '%s' in OpenFL 1.%d, which %s", name->text, other_name, c->release,
                       consequence);
    else
        fx_add_finding(c, severity, FX_RULE_WRONG_RELEASE, name->at, help,
                       "'%s' %s OpenFL 1.%d, which %s", name->text,
                       removed ? "is gone from" : "is not yet in", c->release, consequence);
}

typedef struct {
    const char *owner;
    const fx_schema_key *keys;
    fx_release release; /* Whose keys apply. */
    bool strict;        /* An unknown one is a TypeError. */
    bool open;          /* Others are expected. */
    bool is_fx;
} key_rules;

static void offer_new_key(fx_check *c, const fx_node *map, const fx_entry *entry, const char *name)
{
    const fx_entry *present = fx_node_entry(map, name);
    bool inverts = strstr(name, "_client_auth") != NULL;
    if (strchr(name, '.') || (present && !fx_is_inherited(present->key)) ||
        (inverts && entry->value->kind != FX_NODE_BOOL))
        return;
    if (fx_offer_new_name(c, entry->key, name) && inverts)
        fx_offer_fix(c, entry->value, entry->value->number != 0 ? "false" : "true");
}

static void check_entry(fx_check *c, const key_rules *rules, const fx_node *map,
                        const fx_entry *entry, bool outside_settings)
{
    const char *consequence =
        rules->strict ? "crashes on it with a TypeError" : "silently ignores it";
    fx_severity severity = rules->strict ? FX_ERROR : FX_WARNING;
    const fx_schema_key *elsewhere = NULL;
    fx_suggestion nearest = {.word = entry->key->text};
    for (const fx_schema_key *key = rules->keys; key->name; key++) {
        bool here = fx_releases_have(key->releases, rules->release),
             named = fx_streq(key->name, entry->key->text);
        if (key->only_fx && !rules->is_fx) {
            if (!named)
                continue;
            fx_add_finding(c, severity, FX_RULE_UNKNOWN_SETTING, entry->key->at,
                           "remove it, or use the classes of " FX_CLASSES_MODULE,
                           "only fx's %s has the setting '%s'; OpenFL 1.%d %s", rules->owner,
                           key->name, c->release, consequence);
            return;
        }
        if (named && here) {
            fx_check_value(c, key, entry->value);
            return;
        }
        elsewhere = named ? key : elsewhere;
        if (here && key->type != FX_KEY_OVERWRITTEN)
            fx_suggest(&nearest, key->name);
    }
    if (outside_settings) {
        fx_suggest(&nearest, "settings");
        fx_suggest(&nearest, "defaults");
    }
    if (elsewhere) {
        fx_report_other_release(c, entry->key, elsewhere->releases, elsewhere->other_name, severity,
                                consequence);
        if (elsewhere->other_name)
            offer_new_key(c, map, entry, elsewhere->other_name);
    } else if (!rules->open || nearest.best) {
        fx_add_finding(c, severity, FX_RULE_UNKNOWN_SETTING, entry->key->at,
                       fx_check_suggest(c, &nearest, "remove it, or check its indentation"),
                       "%s has no setting '%s'; OpenFL 1.%d %s", rules->owner, entry->key->text,
                       c->release, consequence);
    }
}

static bool is_section_key(const fx_entry *entry)
{
    return fx_word_in(entry->key->text, "template settings defaults required_plugin_components");
}

/* OpenFL passes a section's other keys to most classes along with its settings. */
static void check_settings(fx_check *c, const key_rules *rules, const fx_entry *component,
                           bool passes_others)
{
    const fx_node *section = component->value, *settings = fx_node_get(section, "settings");
    for (size_t i = 0; fx_node_is(settings, FX_NODE_MAP) && i < settings->count; i++)
        check_entry(c, rules, settings, &settings->entries[i], false);
    for (const fx_entry *entry = section->entries;
         entry && entry < section->entries + section->count; entry++) {
        if (!is_section_key(entry) && passes_others)
            check_entry(c, rules, section, entry, true);
        else if (!is_section_key(entry))
            fx_add_finding(c, FX_WARNING, FX_RULE_UNKNOWN_SETTING, entry->key->at,
                           "settings go under 'settings'", "OpenFL silently ignores '%s' here",
                           entry->key->text);
    }
    for (const fx_schema_key *key = rules->keys; key->name; key++)
        if (key->required && fx_releases_have(key->releases, rules->release) &&
            fx_releases_have(key->required_in, rules->release) &&
            !fx_node_get(settings, key->name) &&
            !(passes_others && fx_node_get(section, key->name)))
            fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_KEY, component->key->at,
                           "add it under 'settings'", "%s needs the setting '%s'", rules->owner,
                           key->name);
}

static void report_unknown_class(fx_check *c, const char *role, const fx_node *template)
{
    const char *dot = strrchr(template->text, '.');
    const char *help = "name a class of OpenFL's, or one of your own such as 'src.module.Class'";
    fx_suggestion nearest = {.word = dot ? dot + 1 : template->text};
    for (const fx_class *class = fx_classes; class->role; class ++) {
        if (class->is_fx != fx_starts_with(template->text, FX_PACKAGE_PREFIX))
            continue;
        if (fx_streq(class->role, role) && fx_releases_have(class->releases, c->release))
            fx_suggest(&nearest, class->name);
        if (nearest.best == class->name && !fx_is_inherited(template))
            help = fx_check_text(c, "did you mean '%s'?", fx_class_template(class).text);
    }
    fx_add_finding(c, FX_ERROR, FX_RULE_UNKNOWN_CLASS, template->at, help,
                   "OpenFL 1.%d cannot import '%s' as its %s", c->release, template->text, role);
}

static void report_other_class(fx_check *c, const fx_node *template, fx_releases releases,
                               const char *other_name)
{
    fx_report_other_release(c, template, releases, other_name, FX_ERROR, "fails to import it");
    if (other_name)
        fx_offer_new_name(c, template, other_name);
}

static void check_workflow_class(fx_check *c, const fx_node *template)
{
    const char *rest = template->text + strlen(WORKFLOW_PREFIX);
    bool is_new = fx_starts_with(rest, "workflow.");
    if (is_new != (c->release >= FX_1_7))
        report_other_class(c, template, (fx_releases){0},
                           fx_check_text(c, WORKFLOW_PREFIX "%s%s", is_new ? "" : "workflow.",
                                         rest + (is_new ? strlen("workflow.") : 0)));
}

/* A class of the workspace's own takes any setting, but not a misspelt "settings". */
static void check_custom(fx_check *c, const fx_node *section)
{
    for (size_t i = 0; i < section->count; i++) {
        fx_suggestion nearest = {.word = section->entries[i].key->text};
        fx_suggest(&nearest, "settings");
        if (nearest.best && !is_section_key(&section->entries[i]))
            fx_add_finding(c, FX_WARNING, FX_RULE_UNKNOWN_SETTING, section->entries[i].key->at,
                           fx_check_suggest(c, &nearest, ""),
                           "the class gets '%s' as one setting, and not what is under it",
                           nearest.word);
    }
}

static bool may_be_custom(const char *template)
{
    return strchr(template, '.') && !fx_starts_with(template, "openfl.") &&
           !fx_starts_with(template, FX_PACKAGE_PREFIX);
}

void fx_check_component(fx_check *c, const char *role, const fx_entry *component)
{
    const fx_node *template = fx_node_get(component->value, "template");
    if (!template)
        fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_KEY, component->key->at,
                       "name its class with 'template'", "'%s' has no template", role);
    if (!template || !fx_check_kind(c, template, FX_NODE_TEXT, "template"))
        return;

    const fx_class *class = fx_class_find(role, template->text);
    if (fx_starts_with(template->text, WORKFLOW_PREFIX))
        check_workflow_class(c, template);
    else if (!class && !may_be_custom(template->text))
        report_unknown_class(c, role, template);
    else if (class && class->abstract && c->mode != FX_MODE_INTERACTIVE)
        fx_add_finding(c, FX_ERROR, FX_RULE_UNKNOWN_CLASS, template->at,
                       "use one of its subclasses", "'%s' is abstract", template->text);
    else if (class && class->is_fx && !fx_releases_have(class->releases, c->release))
        fx_add_finding(c, FX_ERROR, FX_RULE_WRONG_RELEASE, template->at,
                       fx_check_text(c, "run OpenFL 1.%d to 1.%d, or use 'openfl.component.%s'",
                                     class->releases.first, class->releases.last, class->name),
                       "'%s' does not know OpenFL 1.%d, and refuses to start", template->text,
                       c->release);
    else if (class && !fx_releases_have(class->releases, c->release))
        report_other_class(c, template, class->releases, class->other_name);

    if (!class || !class->keys) {
        check_custom(c, component->value);
        return;
    }
    key_rules rules = {class->name,
                       class->keys,
                       c->release,
                       class->strict_from && c->release >= class->strict_from,
                       fx_streq(role, "data_loader"),
                       class->is_fx};
    check_settings(c, &rules, component,
                   c->release < FX_1_8 || !fx_streq(role, "straggler_handling_policy"));
}

void fx_check_network(fx_check *c, const fx_entry *section)
{
    /* The workflow API kept the old names. */
    fx_release release = c->mode == FX_MODE_WORKFLOW ? FX_1_6 : c->release;
    key_rules rules = {.owner = "the network", .keys = fx_network_keys, .release = release};
    check_settings(c, &rules, section, false);
}
