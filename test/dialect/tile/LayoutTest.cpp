#include "dialect/tile/Layout.h"

#include <gtest/gtest.h>

#include <map>

using namespace tilefuse::tile;

namespace {

/// The example in Layout.h.
Layout twoByTwelve() {
  return {.registers = {{2, 1, 1}, {3, 1, 4}}, .lanes = {{2, 1, 2}, {2, 0, 1}}};
}

int64_t countOf(const Digits &digits) {
  return Layout{.registers = digits}.registerCount();
}

/// How many registers of all threads hold each element.
std::map<Index, int64_t> countHolders(const Layout &layout, int64_t rank) {
  std::vector<Index> held = {Index(rank, 0)};
  for (const Digits &digits :
       {layout.registers, layout.lanes, layout.warps, layout.groups})
    for (Digit digit : digits)
      for (Index index : std::exchange(held, {}))
        for (int64_t value = 0; value < digit.size; ++value) {
          held.push_back(index);
          if (!digit.isReplicated())
            index[digit.dim] += digit.stride;
        }
  std::map<Index, int64_t> holders;
  for (const Index &index : held)
    ++holders[index];
  return holders;
}

/// The layout uses the whole grid, and holds each element equally often.
void expectCovers(const Layout &layout, const Index &shape, ThreadGrid grid) {
  EXPECT_EQ(countOf(layout.lanes), grid.lanes);
  EXPECT_EQ(countOf(layout.warps), grid.warps);
  EXPECT_EQ(countOf(layout.groups), grid.cluster);
  int64_t elements = 1;
  for (int64_t size : shape)
    elements *= size;
  std::map<Index, int64_t> holders = countHolders(layout, std::ssize(shape));
  EXPECT_EQ(std::ssize(holders), elements);
  for (const auto &[index, count] : holders) {
    ASSERT_EQ(count, holders.begin()->second);
    ASSERT_TRUE(std::ranges::equal(index, shape, std::less()));
  }
}

TEST(Layout, Measures) {
  EXPECT_EQ(twoByTwelve().extent(0), 2);
  EXPECT_EQ(twoByTwelve().extent(1), 12);
  EXPECT_EQ(twoByTwelve().registerCount(), 6);
  EXPECT_EQ(twoByTwelve().runLength(0), 1);
  EXPECT_EQ(twoByTwelve().runLength(1), 2);
}

TEST(Layout, RegistersAndOffsetsAreInverses) {
  int64_t reg = 0;
  for (int64_t column : {0, 1, 4, 5, 8, 9}) {
    EXPECT_EQ(twoByTwelve().offsetOf(reg, 2), (Index{0, column}));
    EXPECT_EQ(twoByTwelve().registerAt({0, column}), reg++);
  }
}

TEST(Layout, FitRepeatsInRegisters) {
  Layout expected = twoByTwelve();
  expected.registers.append({{2, 1, 12}, {3, 0, 2}});
  EXPECT_EQ(twoByTwelve().fit({6, 24}), expected);
}

TEST(Layout, FitCopiesAColumnToTheThreadsOfItsRows) {
  Layout column = twoByTwelve().fit({4, 1});
  EXPECT_EQ(column,
            (Layout{.registers = {{2, 0, 2}}, .lanes = {{2}, {2, 0, 1}}}));
  // Any element of the wide tile finds its row's register.
  EXPECT_EQ(column.registerAt({2, 9}), 1);
}

TEST(Layout, NeighbouringLanesHoldNeighbouringVectors) {
  EXPECT_EQ(Layout::coalesced({8, 768}, 8, 32, {32, 4}),
            (Layout{.registers = {{8, 1, 1}, {3, 1, 256}, {2, 0, 4}},
                    .lanes = {{32, 1, 8}},
                    .warps = {{4, 0, 1}}}));
}

TEST(Layout, ClusterSharesARow) {
  EXPECT_EQ(Layout::coalesced({1, 1024}, 4, 64, {32, 2, 4}).groups,
            (Digits{{4, 1, 256}}));
}

TEST(Layout, SpareThreadsHoldCopies) {
  EXPECT_EQ(Layout::coalesced({1, 8}, 1, 64, {32, 2}),
            (Layout{.lanes = {{8, 1, 1}, {4}}, .warps = {{2}}}));
}

TEST(Layout, CoalescedCoversAnyShape) {
  for (const Index &shape : {Index{}, Index{7}, Index{1, 1023}, Index{6, 176},
                             Index{64, 1}, Index{2, 12, 40}})
    for (ThreadGrid grid :
         {ThreadGrid{32, 1}, ThreadGrid{32, 6, 2}, ThreadGrid{64, 4}})
      for (int64_t vector : {1, 8})
        for (int64_t rowThreads : {1, 8, 96})
          expectCovers(Layout::coalesced(shape, vector, rowThreads, grid),
                       shape, grid);
}

} // namespace
