/* The releases of OpenFL that fx knows, and the defaults that each one ships. */
#ifndef FX_PLANS_RELEASE_H
#define FX_PLANS_RELEASE_H

#include "core/base/arena.h"
#include "core/base/text.h"

/* The value is the minor version. */
typedef enum { FX_1_5 = 5, FX_1_6, FX_1_7, FX_1_8, FX_1_9 } fx_release;

#define FX_OLDEST_RELEASE FX_1_5
#define FX_LATEST_RELEASE FX_1_9

/* Takes "1.7", "v1.7" or "1.10.2". The release may be one that fx does not know. */
bool fx_release_parse(const char *text, fx_release *release);

typedef enum {
    FX_RELEASE_NAMED, /* By the caller. */
    FX_RELEASE_REQUIRED,
    FX_RELEASE_INSTALLED,
    FX_RELEASE_GUESSED
} fx_release_origin;

/* Where a release came from, in words that stand in brackets after it. */
const char *fx_release_origin_text(fx_release_origin origin);

/* Keeps a `release` that is not zero. Else takes that of the workspace's requirements.txt, or else
 * the installed one. With neither it guesses the latest, as it also does when it rejects a release
 * that fx does not know. */
fx_status fx_release_find(fx_release *release, fx_release_origin *origin, const char *workspace,
                          fx_arena *arena, fx_error *err);

/* Both ends are included, and zero leaves an end open. */
typedef struct {
    fx_release first, last;
} fx_releases;

static inline bool fx_releases_have(fx_releases range, fx_release release)
{
    return release >= range.first && (!range.last || release <= range.last);
}

typedef struct {
    const char *path; /* As a plan names it. */
    fx_releases releases;
    const char *yaml;
} fx_defaults_file;

/* The workflow API has files of its own under the same paths. Each table ends with a NULL path. */
extern const fx_defaults_file fx_task_runner_defaults[], fx_workflow_defaults[];

/* NULL if that release ships no such file. */
const fx_defaults_file *fx_defaults_find(const fx_defaults_file *table, const char *path,
                                         fx_release release);

#define FX_REQUIREMENTS "requirements.txt"

/* The version in `openfl==1.9`, `openfl==1.9.*` or `openfl~=1.9.0`, as a part of `text`. It is
 * empty if there is no such line: a range, a URL or a line with a condition names no one release.
 */
fx_span fx_requirements_pin(const char *text);
/* A version for such a line. pip keeps the patch release that is installed, or takes the last. */
fx_label fx_requirements_version(fx_release release);

/* The same from the workspace's file, which need not exist, of at most FX_MAX_PLAN_SIZE bytes. */
fx_status fx_requirements_read(fx_label *version, const char *workspace, fx_arena *arena,
                               fx_error *err);
/* Rewrites the line, if there is one and it names another release. */
fx_status fx_requirements_move(const char *workspace, fx_release release, bool *moved,
                               fx_arena *arena, fx_error *err);

#endif
