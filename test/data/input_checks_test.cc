// What must agree between a job's inputs: their columns, their reading and their order.
#include <gmock/gmock.h>

#include "data/input_test.h"

namespace lionet {
namespace {

using testing::HasSubstr;
using testing::Not;

class InputChecksTest : public InputTest {
 protected:
  InputChecksTest() { folder_.Write("d.csv", "Boxes\nkind,box width,height\n0,1,2\n1,3,5\n"); }

  Rows Tested(const std::string& text, const std::string& both = "") {
    folder_.Write("t.csv", text);
    return Read(Survey("path: 'd.csv' " + both, TestInput("path: 't.csv' " + both)), kTest);
  }
  const std::string& NotesBeside(const std::string& other) {
    Survey("path: 'd.csv'",
           "layer { name: 'other' type: kInput store_conf { batchsize: 1 " + other + "} }");
    return notes_;
  }
};

TEST_F(InputChecksTest, ACsvOfNumbersIsReadByTheTrainingFilesHeader) {
  for (const char* settings : {"", "shape: 2"}) {
    for (const char* text : {"kind,box width,height\n1,7,8\n", "kind,height,box width\n1,8,7\n",
                             "Box height, again\nHeight,Box_Width,sort\n8,7,1\n",
                             "id,height,label,box width\nA4,8,1,7\n", "y,a,b\n1,7,8\n",
                             "kind,box width,tall\n1,7,8\n", "1,7,8\n"}) {
      EXPECT_EQ(Tested(text, settings), Rows({{1, 7, 8}})) << text;
    }
  }
  EXPECT_EQ(Tested("height,box width,kind,id\n8,7,1,5\n", "has_label: false"), Rows({{1, 7, 8}}));
}

TEST_F(InputChecksTest, AHeaderThatCannotBeMatchedIsNamed) {
  EXPECT_BAD_INPUT(Tested("kind,depth,box width\n1,8,7\n"), "t.csv:1", "no column 'height'");
  EXPECT_BAD_INPUT(Tested("id,kind,box width,height\n0,1,7,8\n"), "t.csv:1", "id, kind", "label");
  EXPECT_BAD_INPUT(Tested("box width,height\n7,8\n"), "t.csv:1", "none is left for the label");
  EXPECT_BAD_INPUT(Tested("kind,height,box width,height\n1,7,8,9\n"), "columns 2 and 4");
  EXPECT_BAD_INPUT(Tested("label,id,box width,height\n1,7,8\n"), "t.csv:2", "header has 4");
}

TEST_F(InputChecksTest, ATableIsNotJudgedByPlainNumbersNorTheReverse) {
  const std::string plain = "path: 'd.csv' ";
  const std::string table = plain + "label_column: 'kind' ";
  EXPECT_BAD_INPUT(Survey(table, TestInput(plain)), "job.conf:1", "as they are", "label_column");
  EXPECT_BAD_INPUT(Survey(plain, TestInput(table)), "job.conf:1", "as they are", "label_column");
  for (const Job& job : {Survey(table + "standardize: false", TestInput(plain)),
                         Survey(plain, TestInput(table + "standardize: false"))}) {
    EXPECT_EQ(Read(job, kTest), Read(job));
  }
}

TEST_F(InputChecksTest, InputsThatFallOutOfStepArePointedOut) {
  folder_.Write("short.csv", "0,1\n");
  EXPECT_THAT(NotesBeside("path: 'd.csv'"), Not(HasSubstr("Warning")));
  EXPECT_THAT(NotesBeside("path: 'd.csv' shuffle: true"),
              HasSubstr("'in' and 'other' differ in `shuffle`"));
  EXPECT_THAT(NotesBeside("path: 'd.csv' random_skip: 1"), HasSubstr("`random_skip`"));
  EXPECT_THAT(NotesBeside("path: 'short.csv'"), HasSubstr("have 2 and 1 record"));
}

TEST_F(InputChecksTest, HoldingOutWhatTrainingReadsIsPointedOut) {
  const std::string split = "path: 'd.csv' hold_out: 0.5";
  Survey("path: 'd.csv'", TestInput(split));
  EXPECT_THAT(notes_, HasSubstr("records that training reads too"));
  Survey(split, TestInput(split));
  EXPECT_THAT(notes_, Not(HasSubstr("Warning")));
}

}  // namespace
}  // namespace lionet
