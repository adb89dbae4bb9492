/* The line of a workspace's requirements.txt that holds OpenFL to one release. */
#ifndef FX_PLANS_REQUIREMENTS_H
#define FX_PLANS_REQUIREMENTS_H

#include "plans/release.h"

#define FX_REQUIREMENTS "requirements.txt"

/* The version in `openfl==1.9`, `openfl==1.9.*` or `openfl~=1.9.0`, as a part of `text`. It is
 * empty if there is no such line: a range, a URL or a line with a condition names no one release.
 */
fx_span fx_requirements_pin(const char *text);
/* A version for such a line. pip keeps the patch release that is installed, or takes the last. */
fx_label fx_requirements_version(fx_release release);

/* The same from the workspace's file, which need not exist, of at most FX_MAX_PLAN_SIZE bytes. */
fx_status fx_requirements_read(fx_label *version, const char *workspace, fx_error *err);
/* Rewrites the line, if there is one and it names another release. */
fx_status fx_requirements_move(const char *workspace, fx_release release, bool *moved,
                               fx_error *err);

#endif
