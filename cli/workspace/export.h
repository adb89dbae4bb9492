/* OpenFL packs all of save/ for the sites, and they are to get only the init file. */
#ifndef FX_CLI_WORKSPACE_EXPORT_H
#define FX_CLI_WORKSPACE_EXPORT_H

#include "core/base/error.h"

/* Before `workspace export`: enters a copy of the workspace, made of links, whose save/ has
 * nothing else. The archive is written through a link too. */
fx_status cli_enter_export(char **argv, fx_error *err);
/* Before `workspace dockerize`, since Docker follows no links: refuses any other file in save/. */
fx_status cli_check_image(char **argv, fx_error *err);

#endif
