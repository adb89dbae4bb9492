/* Writes the instructions of protocol 2 that PyTorch loads with weights_only=True. */
#ifndef FX_CORE_FORMATS_PICKLE_WRITE_H
#define FX_CORE_FORMATS_PICKLE_WRITE_H

#include "core/base/buf.h"
#include "core/formats/pickle/pickle.h"
#include "core/formats/pickle/tokens.h"

void fx_pickle_opcode(fx_buf *pickle, unsigned opcode);
void fx_pickle_int(fx_buf *pickle, int64_t value);
void fx_pickle_text(fx_buf *pickle, const char *text);
void fx_pickle_global(fx_buf *pickle, const char *module, const char *name);
void fx_pickle_ordered_dict(fx_buf *pickle);
/* Writes None, numbers, text, and tuples, lists and dicts of those. False for anything else, or
 * once the pickle has more than `limit` bytes. */
bool fx_pickle_plain(fx_buf *pickle, const fx_py *value, size_t limit);

#endif
