// Texts and files of token ids. The bits of the first byte choose the settings.
// Instruments: src/data/text/windows.cc src/data/text/text.cc src/data/array/array_file.cc
// Instruments: src/data/stored_bytes.cc src/data/text/text_stream.cc src/data/text/token_width.cc
#include "data/text/text.h"
#include "data/text/token_width.h"
#include "data/text/windows.h"
#include "fuzz/read_all.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  return {"@\xEF\xBB\xBFsome text\r\nof two lines", "A" + std::string(40, '\0'),
          std::string("C\x93NUMPY\1\0\x34\0", 11) +
              "{'descr':'|u1','fortran_order':False,'shape':(9,),}\nabcdefghi"};
}

void Fuzz(std::string_view bytes) {
  if (bytes.empty()) return;
  const int settings = static_cast<unsigned char>(bytes[0]);
  LayerProto layer;
  StoreProto& conf = *layer.mutable_store_conf();
  conf.set_tokens(settings % 4 == 1 ? StoreProto::kUint16 : StoreProto::kUint32);
  if (settings % 4 == 0) conf.clear_tokens();
  layer.set_type(kText);
  conf.add_batchsize(1 + settings / 4 % 2);
  conf.set_has_label(settings / 64 % 2 == 0);
  conf.set_shuffle(settings / 8 % 2 == 1);
  conf.set_hold_out(settings / 16 % 2 == 1 ? 0.4F : 0);
  if (settings / 128 == 1) conf.set_encoding("utf-16");
  conf.set_path(FuzzFile(settings % 4 == 3 ? "data.npy" : "data", bytes.substr(1)));
  const ReaderRequest request = {.layer = layer,
                                 .path = conf.path(),
                                 .record_size = 4,
                                 .labelled = false,
                                 .resolve = nullptr,
                                 .training = settings / 32 % 2 == 0,
                                 .index_limit = 30000};
  TokenWidthMistake(request.path, conf);
  ReadAll(*OpenWindows(request, {request.path},
                       HoldsTokens(conf) ? "" : DistinctBytes(request.path, conf.encoding())));
}

}  // namespace lionet
