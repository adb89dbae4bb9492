/* What the rules share. Running out of memory is sticky, so a rule returns nothing. */
#ifndef FX_PLANS_CHECK_CHECK_H
#define FX_PLANS_CHECK_CHECK_H

#include "plans/build.h"
#include "plans/check/report.h"
#include "plans/schema.h"

/* Kinds of plan to which the usual rules do not all apply. */
typedef enum {
    FX_MODE_TASK_RUNNER,
    FX_MODE_INTERACTIVE,
    FX_MODE_WORKFLOW,
    FX_MODE_CONNECTOR
} fx_plan_mode;

typedef struct {
    fx_report *report;
    fx_plan *plan;
    fx_release release;
    fx_plan_mode mode;
    bool out_of_memory;
    size_t fixes;

    const fx_node *roster; /* The list in cols.yaml, if it names anyone. */
    fx_node data_paths;    /* A map of the lines of data.yaml. */
    fx_plan_pipeline pipeline;
    fx_node secrets; /* A list of the nodes whose lines must not be shown. */
} fx_check;

void fx_add_finding(fx_check *c, fx_severity severity, fx_rule rule, fx_mark at, const char *help,
                    const char *fmt, ...) FX_PRINTF(6, 7);
/* Reports a file that could not be read or parsed; `at` is where, if it is set. */
void fx_check_failure(fx_check *c, fx_status st, const fx_source *source, fx_mark at,
                      const fx_error *problem);
/* Gives the last finding a fix: `text` in the place of that scalar. Returns false if the scalar is
 * not simply written in the plan, and then the finding has no fix at all. */
bool fx_offer_fix(fx_check *c, const fx_node *scalar, const char *text);
/* The same for a name that this release spells otherwise. An inferred release is only a guess. */
bool fx_offer_new_name(fx_check *c, const fx_node *name, const char *text);
/* Text that lasts as long as the report. */
const char *fx_check_text(fx_check *c, const char *fmt, ...) FX_PRINTF(2, 3);
/* "did you mean ...?" if there is a suggestion, and else `otherwise`. */
const char *fx_check_suggest(fx_check *c, const fx_suggestion *nearest, const char *otherwise);
/* Reports a value unless it is of that kind, and says whether it is. */
bool fx_check_kind(fx_check *c, const fx_node *value, fx_node_kind kind, const char *name);
/* A path in the plan as seen from here; empty if memory ran out. */
const char *fx_check_path(fx_check *c, const char *path);
/* The files whose path, as the plan would give it, is `start` and then matches the glob `ending`.
 */
size_t fx_check_glob(fx_check *c, const char *start, const char *ending, const char ***paths);
bool fx_holds_secret(const fx_check *c, fx_mark at);

typedef struct {
    const char *comment; /* NULL if the line has no silencer. */
    bool rules[FX_RULE_COUNT];
    bool misspelt;
    fx_label unknown; /* The first name in its brackets that is no rule's. */
} fx_silencer;

/* Reads up to the end of the line. */
fx_silencer fx_read_silencer(const char *line);
void fx_check_silencers(fx_check *c, const fx_source *source);
/* Drops repeats and silenced findings, and sorts the rest. */
void fx_finish_findings(fx_check *c);

/* Questions about the plan, which report nothing. */

/* A setting of a section, wherever OpenFL takes it from: `settings`, or the section itself. */
const fx_node *fx_check_setting(const fx_check *c, const char *section, const char *key);
/* A number or a flag; `fallback` if it is absent, or anything else. */
double fx_check_number(const fx_check *c, const char *section, const char *key, double fallback);
/* The built-in class that a section names, or NULL. */
const fx_class *fx_check_class_of(const fx_check *c, const char *section);
bool fx_check_class_is(const fx_check *c, const char *section, const char *names);
/* True if the section names one of fx's subclasses. */
bool fx_check_class_is_fx(const fx_check *c, const char *section);
/* The setting that turns the collaborator's delta updates on; NULL if off, or with fx's classes. */
const fx_node *fx_check_site_deltas(const fx_check *c);
bool fx_check_is_evaluation(const fx_check *c);
bool fx_check_is_analytics(const fx_check *c);
/* The task runner's template, or NULL. */
const char *fx_check_runner(const fx_check *c);
/* Where the workspace would keep a template's module, without ".py". */
const char *fx_module_path(fx_check *c, const char *template);
/* The Python of a template under src; NULL unless that is one file, and can be read. */
const char *fx_read_module(fx_check *c, const char *template, fx_arena *arena);

/* What one group of rules lends to another. */

/* True if one of OpenFL's assigners surely gives out the task of that name. */
bool fx_check_is_assigned(const fx_check *c, const fx_node *name);
/* Checks a template and its settings. `role` is a section's name, or FX_AGGREGATION_ROLE. */
void fx_check_component(fx_check *c, const char *role, const fx_entry *component);
void fx_check_network(fx_check *c, const fx_entry *section);
/* A name that other releases have. `consequence` says what this one does with it. */
void fx_report_other_release(fx_check *c, const fx_node *name, fx_releases releases,
                             const char *other_name, fx_severity severity, const char *consequence);
void fx_check_value(fx_check *c, const fx_schema_key *key, const fx_node *value);
/* True if the float-as-text rule applies, which it then reports: as an error if a number is
 * wanted. */
bool fx_check_float_as_text(fx_check *c, const fx_node *value, fx_key_type wanted);
/* Tabs, repeated keys and the encoding of one file. */
void fx_check_form(fx_check *c, const fx_source *source, const fx_yaml *yaml);

/* The groups of rules, a file each. */
void fx_check_form_and_values(fx_check *c);
void fx_check_sections(fx_check *c);
void fx_check_roster(fx_check *c);
void fx_check_assigner(fx_check *c);
void fx_check_tasks(fx_check *c);
void fx_check_python(fx_check *c);
void fx_check_pipeline(fx_check *c);
void fx_check_subclasses(fx_check *c);
void fx_check_masks(fx_check *c);
void fx_check_federation(fx_check *c);
void fx_check_state(fx_check *c);
void fx_check_machine(fx_check *c);

#endif
