/* Where a workspace keeps its history. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_PLACE_H
#define FX_PIPELINES_ROUNDS_HISTORY_PLACE_H

#include "core/base/path.h"

#define FX_OLD_HISTORY_FOLDER "save/history"

/* `old` is that folder in the workspace. Release 2 began a history there, and it stays. A new one
 * is kept out of save/, all of which OpenFL exports to the sites. The result is seen from the
 * workspace. */
static inline const char *fx_history_place(const char *old)
{
    return old && fx_path_is_folder(old) ? FX_OLD_HISTORY_FOLDER : "local_state/history";
}

#endif
