/* Rules for where a run writes: that it may, and that there is room. */
#include <errno.h>
#include <math.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/base/path.h"
#include "pipelines/rounds/history/place.h"
#include "plans/check/machine/rules.h"
#include "plans/database.h"

enum { MIB = 1 << 20, MOST_OUTPUTS = 5 };

typedef struct {
    const fx_node *setting; /* May be NULL. */
    const char *path;
    bool is_folder;
    double certain, at_most; /* In models. */
    const char *place;       /* The path, or the nearest folder above it that exists. */
    struct stat info;
} output;

static bool writes_logs(const fx_check *c, const char *section)
{
    return fx_check_number(c, section, "write_logs", 0) != 0 ||
           fx_check_number(c, section, "log_memory_usage", 0) != 0;
}

/* tensor.db keeps each round whole. The history packs its rounds, by how much nobody knows yet. */
static size_t list_outputs(fx_check *c, output outputs[static MOST_OUTPUTS])
{
    const fx_machine *m = c->report->machine;
    size_t count = 0;
    if ((m->is_aggregator && writes_logs(c, "aggregator")) ||
        (m->site_count && writes_logs(c, "collaborator")))
        outputs[count++] = (output){.path = fx_check_path(c, "logs"), .is_folder = true};
    if (!m->is_aggregator || fx_check_is_evaluation(c))
        return count;
    for (size_t i = 1; i < FX_COUNT(fx_state_names); i++) {
        const fx_node *state = fx_plan_state_setting(c->plan, fx_state_names[i]);
        if (state)
            outputs[count++] =
                (output){state, fx_check_path(c, state->text), .certain = 1, .at_most = 1};
    }
    double models = fx_check_number(c, "aggregator", "rounds_to_train", 0) + 1;
    if (fx_plan_has_fx_classes(c->plan) && fx_check_number(c, "aggregator", "history", 1) != 0)
        outputs[count++] = (output){
            .path = fx_check_path(c, fx_history_place(fx_check_path(c, FX_OLD_HISTORY_FOLDER))),
            true,
            .at_most = models};
    const char *database;
    c->out_of_memory |= fx_plan_database(c->plan, &database, &(fx_error){0}) != FX_OK;
    if (database)
        outputs[count++] = (output){fx_check_setting(c, "aggregator", "persistent_db_path"),
                                    database, .certain = models, .at_most = models};
    return count;
}

static void check_access(fx_check *c, output *out)
{
    const char *path = out->place = out->path;
    while (stat(out->place, &out->info) != 0) {
        const char *parent = fx_path_parent(&c->plan->arena, out->place);
        c->out_of_memory |= !parent;
        if (!parent || fx_streq(parent, out->place))
            break;
        out->place = parent;
    }
    bool wants_folder = out->is_folder || out->place != path;
    if (wants_folder != S_ISDIR(out->info.st_mode))
        errno = wants_folder ? ENOTDIR : EISDIR;
    else if (access(out->place, wants_folder ? W_OK | X_OK : W_OK) == 0)
        return;
    const char *cause = strerror(errno);
    fx_add_finding(c, FX_ERROR, FX_RULE_DISK, fx_line_of(c, out->setting),
                   fx_check_text(c, "let the user who runs OpenFL write to '%s'", out->place),
                   "the run cannot write '%s': %s", path, cause);
}

/* Judges each file system once, at the first of the outputs that it holds. */
static void check_room(fx_check *c, const output *outputs, size_t count, const output *first,
                       double size)
{
    double certain = 0, at_most = 0;
    for (const output *out = outputs; out < outputs + count; out++) {
        if (out->info.st_dev != first->info.st_dev)
            continue;
        if (out < first)
            return;
        certain += out->certain * size;
        at_most += out->at_most * size;
    }
    struct statvfs disk;
    if (at_most <= 0 || statvfs(first->place, &disk) != 0)
        return;
    double room = (double)disk.f_bavail * (double)disk.f_frsize;
    const char *text =
        fx_check_text(c, "the run writes up to %.0f MiB, and the disk of '%s' has %.0f MiB free",
                      ceil(at_most / MIB), first->place, floor(room / MIB));
    if (room >= at_most)
        fx_add_fact(c, "disk", text);
    else
        fx_add_finding(c, room < certain ? FX_ERROR : FX_WARNING, FX_RULE_DISK,
                       fx_line_of(c, fx_check_setting(c, "aggregator", "rounds_to_train")),
                       "make room there, or train fewer rounds", "%s", text);
}

void fx_check_disk(fx_check *c)
{
    output outputs[MOST_OUTPUTS];
    size_t count = list_outputs(c, outputs);
    for (size_t i = 0; i < count; i++)
        check_access(c, &outputs[i]);
    fx_model *init = fx_open_init(c, NULL);
    double size =
        init ? (double)fx_model_values(init) * sizeof(float) : 0; /* As OpenFL holds it. */
    fx_model_free(init);
    for (size_t i = 0; i < count; i++)
        check_room(c, outputs, count, &outputs[i], size);
}
