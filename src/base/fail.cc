#include "base/fail.h"

#include <new>

namespace lionet {

Error CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return RunFailed("the host is out of memory; use a smaller net or batch");
  } catch (const std::exception& error) {
    return RunFailed("{}", error.what());
  }
}

}  // namespace lionet
